# SPDX-License-Identifier: BSD-3-Clause

executable('vectors', 'programs/vectors.c', dependencies: core)
# Linked to the system's libraries, as any program is.
executable('client', 'programs/client.c',
        dependencies: [core, dependency('libibverbs'), dependency('librdmacm')])
executable('exchange', 'programs/exchange.c',
        dependencies: [dependency('libibverbs'), dependency('librdmacm')])
executable('iwarp', 'programs/iwarp.c',
        dependencies: [dependency('libibverbs'), dependency('librdmacm')])
executable('forbid_io_uring', 'programs/forbid_io_uring.c')
executable('senders', 'programs/senders.c', dependencies: engine)
executable('flood', 'programs/flood.c', dependencies: engine)

# These see only what a user's program sees. The tests copy liburoce to where they copy them.
common = static_library('dts-common',
        'programs/common_cm.c', 'programs/common_job.c', 'programs/common_verbs.c', 'programs/pair.c',
        dependencies: [system_verbs, threads])
foreach name : ['cancels', 'cm_events', 'completions', 'connections', 'detaching', 'events',
        'failover', 'faults', 'features', 'forks', 'load', 'member', 'mistakes', 'neighbour',
        'objects', 'page_fault', 'peers', 'placement', 'ranks', 'restart', 'streams', 'tracer',
        'waiting', 'xrc']
    executable(name, 'programs' / name + '.c',
            link_with: common,
            dependencies: [system_verbs, public_api, threads],
            export_dynamic: name == 'tracer',
            build_rpath: '$ORIGIN')
endforeach
# This one links no RDMA library, and loads each itself.
executable('plugins', 'programs/plugins.c', 'programs/common_job.c',
        include_directories: public_includes,
        dependencies: [verbs_headers, threads],
        build_rpath: '$ORIGIN')
