# SPDX-License-Identifier: BSD-3-Clause

# The program and the tests link the archives, and see every symbol. Users get the shared libraries.

# Everything that runs without DPDK.
core_sources = []
foreach directory : ['base', 'wire', 'ip', 'queue', 'core', 'cc', 'transport', 'iwarp', 'cm', 'subnet',
        'mad', 'device', 'verbs', 'loop', 'shm', 'tcp', 'host', 'program', 'monitor', 'sim']
    subdir(directory)
    core_sources += sources
endforeach

core_archive = static_library('uroce-core', core_sources,
        include_directories: includes,
        dependencies: [verbs_headers, isal, threads, cc.find_library('m')])
core = declare_dependency(
        link_with: core_archive,
        include_directories: includes,
        dependencies: [verbs_headers, threads])

# The batch server, the store and transactions, which need no DPDK either.
service_sources = []
foreach directory : ['fabric', 'conn', 'rpc', 'kv', 'txn']
    subdir(directory)
    service_sources += sources
endforeach

services_archive = static_library('uroce-services', service_sources,
        dependencies: [core, system_verbs, boost_context, xxhash_headers])
services = declare_dependency(link_with: services_archive,
        dependencies: [core, system_verbs, boost_context])

# An engine in a program leaves signal handlers, and perhaps threads, that dlclose() must not unmap.
stays_loaded = '-Wl,-z,nodelete'
version_script = '-Wl,--version-script=' + meson.current_source_dir() / '@0@'

liburoce = shared_library('uroce',
        objects: [core_archive.extract_objects(verbs_sources + program_sources),
                services_archive.extract_all_objects(recursive: false)],
        link_args: [version_script.format('liburoce.map'), stays_loaded],
        link_depends: 'liburoce.map',
        dependencies: [core, system_verbs, boost_context],
        version: meson.project_version(),
        soversion: soversion,
        install: true)
# From the target, meson also derives the flags of build/meson-uninstalled.
pkgconfig.generate(liburoce,
        description: 'Verbs on the uroce daemon; the batch server, the store and transactions',
        requires: 'libibverbs',
        variables: {'examples': '${prefix}' / data_directory / 'examples'},
        uninstalled_variables: {'examples': '${srcdir}/apps/examples'})
public_api = declare_dependency(link_with: liburoce, include_directories: public_includes,
        dependencies: verbs_headers)

if not get_option('engine')
    subdir_done()
endif

subdir('nvme')
nvme = declare_dependency(
        link_with: static_library('uroce-nvme', sources, dependencies: [services, liburing, uuid]),
        dependencies: [services, uuid])

subdir('analyze')
analyze = declare_dependency(
        link_with: static_library('uroce-analyze', sources,
                dependencies: [core, zlib, xxhash_headers]),
        dependencies: core)

subdir('engine')
engine_needs = [core, dpdk, pcap, kernel_libraries]
engine_archive = static_library('uroce-engine', sources + driver_sources,
        dependencies: engine_needs)
engine = declare_dependency(link_with: engine_archive, dependencies: [core, dpdk])

subdir('switch')
live_switch = declare_dependency(
        link_with: static_library('uroce-switch', sources, dependencies: engine),
        dependencies: engine)

subdir('pipeline')
pipeline = declare_dependency(
        link_with: static_library('uroce-pipeline', sources, dependencies: [engine, libelf]),
        dependencies: engine)

subdir('daemon')
daemon = declare_dependency(
        link_with: static_library('uroce-daemon', sources, dependencies: [live_switch, pipeline]),
        dependencies: [live_switch, pipeline])

# liburoce comes first, and supplies what is public. The rest is a private copy from the archive.
liburoce_engine = shared_library('uroce-engine',
        objects: engine_archive.extract_all_objects(recursive: false),
        link_with: liburoce,
        link_args: version_script.format('liburoce-engine.map'),
        link_depends: 'liburoce-engine.map',
        dependencies: engine_needs,
        version: meson.project_version(),
        soversion: soversion,
        install: true)
pkgconfig.generate(liburoce_engine,
        description: 'An RDMA NIC in software, to embed in a program',
        requires: 'uroce = ' + meson.project_version())
public_engine_api = declare_dependency(link_with: liburoce_engine, dependencies: public_api)
