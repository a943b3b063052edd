# SPDX-License-Identifier: BSD-3-Clause

example = executable('write_and_read', 'examples/write_and_read.c', dependencies: engine)

executable('word_count', 'examples/word_count.c', dependencies: [engine, services])

foreach name : ['mcs_lock', 'write_ring']
    executable(name, 'examples' / name + '.c', 'examples/peers.c', dependencies: engine)
endforeach

# The drop-in libraries share a directory, which 'uroce run' selects.
ibverbs = shared_library('ibverbs', files(
        'ibverbs/control.c',
        'ibverbs/cq_ex.c',
        'ibverbs/data_path.c',
        'ibverbs/device.c',
        'ibverbs/gid.c',
        'ibverbs/names.c',
        'ibverbs/qp_ex.c',
        'ibverbs/unsupported.c',
), soversion: '1',
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'ibverbs/libibverbs.map',
        link_depends: 'ibverbs/libibverbs.map',
        dependencies: core)

shared_library('rdmacm', files(
        'rdmacm/address.c',
        'rdmacm/connect.c',
        'rdmacm/event.c',
        'rdmacm/id.c',
        'rdmacm/multicast.c',
        'rdmacm/qp.c',
        'rdmacm/unsupported.c',
), soversion: '1',
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'rdmacm/librdmacm.map',
        link_depends: 'rdmacm/librdmacm.map',
        link_with: ibverbs,
        dependencies: [core, dependency('librdmacm').partial_dependency(compile_args: true)])

subdir('preload')
subdir('uroce')
