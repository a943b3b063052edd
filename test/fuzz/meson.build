# SPDX-License-Identifier: BSD-3-Clause
# Each target's own needs. Without the option they are only compiled, so that lint knows them.
targets = {
        'packets': [core],
        'cm': [core],
        'commands': [core],
        'rpc': [services],
        'config': [engine, inih, jansson, declare_dependency(
                sources: files('../../apps/uroce/cli.c', '../../apps/uroce/cli_options.c',
                        '../../apps/uroce/cli_output.c', '../../apps/uroce/config.c',
                        '../../apps/uroce/port_options.c', '../../apps/uroce/tuning_options.c'),
                include_directories: include_directories('../../apps/uroce'),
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
