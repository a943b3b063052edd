# SPDX-License-Identifier: BSD-3-Clause

criterion = dependency('criterion', include_type: 'system')

executable('unit', files(
        'captures.c',
        'leaks.c',
        'talk.c',
        'talk_script.c',
        'test_alike.c',
        'test_captures.c',
        'test_cm.c',
        'test_congestion.c',
        'test_deferred.c',
        'test_field_reports.c',
        'test_hardware.c',
        'test_icrc.c',
        'test_ip.c',
        'test_keys.c',
        'test_malformed.c',
        'test_queues.c',
        'test_recovery.c',
        'test_replay.c',
        'test_requester.c',
        'test_responder.c',
        'test_states.c',
        'test_transfer.c',
        'test_unreliable.c',
        'test_verbs.c',
        'test_wheel.c',
), dependencies: [core, criterion, pcap, cc.find_library('m')])

executable('services', files(
        'leaks.c',
        'services/cluster.c',
        'services/history.c',
        'services/test_histories.c',
        'services/test_host.c',
        'services/test_kv.c',
        'services/test_rpc.c',
        'services/test_rpc_wire.c',
        'services/test_store.c',
        'services/test_txn.c',
        'services/test_txn_faults.c',
        'services/txn_rig.c',
), dependencies: [services, criterion, xxhash_headers])

# test_engine.c counts the calls of these.
wrapped = []
foreach name : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'pthread_mutex_lock']
    wrapped += '-Wl,--wrap=' + name
endforeach

executable('engine', files('leaks.c', 'rig.c', 'rig_pool.c', 'test_engine.c'),
        link_args: wrapped, dependencies: [engine, criterion])

executable('lcores', files('lcores.c', 'rig.c', 'rig_pool.c'), dependencies: engine)

# Only for a build with gcc's -fsanitize=thread.
executable('sharing', files('sharing.c', 'rig.c', 'rig_pool.c'), dependencies: engine,
        build_by_default: false)

executable('random', files('random/main.c', 'random/model.c', 'random/program.c', 'random/world.c'),
        dependencies: core)
