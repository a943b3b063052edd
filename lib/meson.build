# SPDX-License-Identifier: BSD-3-Clause

# Everything that runs without DPDK.
core_sources = []
foreach directory : ['base', 'wire', 'ip', 'queue', 'cc', 'transport', 'cm', 'device', 'verbs',
        'host', 'sim']
    subdir(directory)
    core_sources += sources
endforeach

core = declare_dependency(
        link_with: static_library('uroce-core', core_sources,
                include_directories: includes,
                dependencies: [verbs_headers, isal, threads]),
        include_directories: [includes, public_includes],
        dependencies: [verbs_headers, threads])

subdir('engine')

engine = declare_dependency(
        link_with: static_library('uroce-engine', sources + driver_sources,
                dependencies: [core, dpdk, pcap, kernel_libraries]),
        dependencies: [core, dpdk])
