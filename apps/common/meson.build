# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'autostart.c',
        'backend.c',
        'cli.c',
        'command.c',
        'config.c',
        'fault_options.c',
        'help.c',
        'kv_clients.c',
        'network_option.c',
        'nvme_options.c',
        'option_list.c',
        'option_types.c',
        'options.c',
        'output.c',
        'paths.c',
        'pattern.c',
        'plot.c',
        'port_options.c',
        'suggest.c',
        'tuning_options.c',
        'values.c',
)

# From the private directory back up to the prefix.
to_prefix = '.'
foreach component : private_directory.split('/')
    to_prefix = to_prefix / '..'
endforeach

needs = [engine, services, inih, jansson, cc.find_library('m')]
app_includes = include_directories('..')
app_common = declare_dependency(
        link_with: static_library('app-common', sources,
                c_args: ['-DUROCE_BIN_DIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
                        '-DUROCE_PRIVATE_DIR="@0@"'.format(get_option('prefix') / private_directory),
                        '-DUROCE_BIN_TO_PRIVATE="../@0@"'.format(private_directory),
                        '-DUROCE_PRIVATE_TO_BIN="@0@/@1@"'.format(to_prefix, get_option('bindir'))],
                include_directories: app_includes,
                dependencies: needs),
        include_directories: app_includes,
        dependencies: needs)
