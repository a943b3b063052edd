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

# The batch server and the store, which need no DPDK either.
service_sources = []
foreach directory : ['fabric', 'rpc', 'kv', 'txn']
    subdir(directory)
    service_sources += sources
endforeach

services = declare_dependency(
        link_with: static_library('uroce-services', service_sources,
                dependencies: [core, system_verbs, xxhash_headers]),
        dependencies: [core, system_verbs])

subdir('analyze')
analyze = declare_dependency(
        link_with: static_library('uroce-analyze', sources,
                dependencies: [core, zlib, xxhash_headers]),
        dependencies: core)

subdir('engine')

engine = declare_dependency(
        link_with: static_library('uroce-engine', sources + driver_sources,
                dependencies: [core, dpdk, pcap, kernel_libraries]),
        dependencies: [core, dpdk])
