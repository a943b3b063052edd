# SPDX-License-Identifier: BSD-3-Clause

subdir('preload')

# These have the names of rdma-core's libraries, and a directory that the loader does not search.
# They hold nothing but versions. Their symbols are in the preloaded library, else in the system's
# library of that name, and else in the fallback. See doc/drop-ins.md.
fallback_script = '-Wl,--version-script=' + meson.current_source_dir() / 'ibverbs/fallback.map'
drop_ins = [preload]
foreach name, families : {
        'ibverbs': [['IBVERBS_1.', 0, 64], ['IBVERBS_PRIVATE_', 25, 256]],
        'rdmacm': [['RDMACM_1.', 0, 64]],
}
    versions = []
    foreach family : families
        foreach number : range(family[1], family[2])
            versions += '@0@@1@ {};'.format(family[0], number)
        endforeach
    endforeach
    script = configure_file(input: 'ibverbs/versions.map.in', output: name + '.map',
            configuration: {'versions': '\n'.join(versions)})
    system = dependency('lib' + name).get_variable(pkgconfig: 'libdir') / 'lib' + name + '.so.1'
    has_stubs = name == 'ibverbs'
    fallback = shared_library('uroce-' + name + '-fallback',
            has_stubs ? 'ibverbs/fallback.c' : 'ibverbs/empty.c',
            link_args: ['-Wl,--auxiliary=' + system] + (has_stubs ? [fallback_script] : []),
            link_depends: 'ibverbs/fallback.map',
            install: true,
            install_dir: private_directory)
    # It calls nothing in them, so the linker must be told to keep them.
    needed = ['-Wl,--no-as-needed']
    foreach library : drop_ins + fallback
        needed += library.full_path()
    endforeach
    drop_ins += shared_library(name, 'ibverbs/empty.c', soversion: '1',
            link_args: ['-Wl,--version-script=' + meson.current_build_dir() / name + '.map',
                    stays_loaded] + needed,
            link_depends: script,
            link_with: drop_ins + fallback,
            install: true,
            install_dir: private_directory,
            install_rpath: '$ORIGIN:$ORIGIN/preload')
endforeach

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

# With the flags that doc/pipeline.md gives.
foreach name : ['access_list', 'drop_third_read_response']
    custom_target(name,
            input: 'examples/pipeline' / name + '.c',
            output: name + '.o',
            depend_files: '../include/uroce_pipeline.h',
            command: [find_program('clang'), '-O2', '-target', 'bpf', '-mcpu=v2', '-ffreestanding',
                    '-Wall', '-I' + meson.project_source_root() / 'include', '-c', '@INPUT@',
                    '-o', '@OUTPUT@'],
            install: true,
            install_dir: private_directory)
endforeach

subdir('common')

# 'uroce' executes these two for the commands that they hold, so they are not on the PATH.
subdir('bench')
subprograms = [executable('uroce-bench', sources,
        dependencies: [app_common, isal, nvme, store_libraries, xxhash_headers],
        install: true, install_dir: private_directory)]
subdir('pktgen')
subprograms += executable('uroce-pktgen', sources, dependencies: app_common,
        install: true, install_dir: private_directory)

subdir('uroce')
