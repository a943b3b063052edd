# SPDX-License-Identifier: BSD-3-Clause

# The drop-in libraries share a directory that the loader does not search. 'uroce run' selects it.
ibverbs = shared_library('ibverbs', files(
        'ibverbs/device.c',
        'ibverbs/names.c',
        'ibverbs/unsupported.c',
        'ibverbs/verbs.c',
), soversion: '1',
        link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'ibverbs/libibverbs.map',
                stays_loaded],
        link_depends: 'ibverbs/libibverbs.map',
        dependencies: core,
        install: true,
        install_dir: private_directory)

shared_library('rdmacm', files(
        'rdmacm/addrinfo.c',
        'rdmacm/cm.c',
        'rdmacm/device.c',
        'rdmacm/unsupported.c',
), soversion: '1',
        # Its context lasts as long as the process, so loading it again must not open another.
        link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'rdmacm/librdmacm.map',
                stays_loaded],
        link_depends: 'rdmacm/librdmacm.map',
        link_with: ibverbs,
        dependencies: [core, dependency('librdmacm').partial_dependency(compile_args: true)],
        install: true,
        install_dir: private_directory,
        install_rpath: '$ORIGIN')

subdir('preload')

# The examples see what a user's program sees: the public headers and the shared libraries.
executable('kv_client', 'examples/kv_client.c', dependencies: public_api)
install_subdir('examples', install_dir: data_directory)

if not get_option('engine')
    subdir_done()
endif

foreach name : ['write_and_read', 'word_count']
    executable(name, 'examples' / name + '.c', dependencies: public_engine_api)
endforeach
foreach name : ['mcs_lock', 'write_ring']
    executable(name, 'examples' / name + '.c', 'examples/peers.c',
            dependencies: [public_engine_api, threads])
endforeach

subdir('common')

# 'uroce' executes these two for the commands that they hold, so they are not on the PATH.
subdir('bench')
subprograms = [executable('uroce-bench', sources, dependencies: [app_common, isal],
        install: true, install_dir: private_directory)]
subdir('pktgen')
subprograms += executable('uroce-pktgen', sources, dependencies: app_common,
        install: true, install_dir: private_directory)

subdir('uroce')
