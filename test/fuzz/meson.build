# SPDX-License-Identifier: BSD-3-Clause
# Each target's own needs. Without the option they are only compiled, so that lint knows them.
targets = {
        'packets': [core],
        'cm': [core],
        'mad': [core],
        'commands': [core],
        'shm': [core, declare_dependency(sources: files('../shm_lanes.c'))],
        'iwarp': [core, declare_dependency(sources: files('../iwarp_pair.c'))],
        'rpc': [services],
        'nvme': [nvme],
        'config': [app_common, declare_dependency(
                link_args: ['-Wl,--wrap=exit', '-Wl,--wrap=strndup', '-Wl,--wrap=ini_parse_stream'])],
        'analyze': [analyze],
}
foreach name, needs : targets
    if get_option('fuzz')
        executable(name, name + '.c', link_args: '-fsanitize=fuzzer', dependencies: needs)
    else
        static_library(name, name + '.c', build_by_default: false, dependencies: needs)
    endif
endforeach
