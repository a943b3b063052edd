# SPDX-License-Identifier: BSD-3-Clause

criterion = dependency('criterion', include_type: 'system')

executable('unit', files(
        'captures.c',
        'cm_pair.c',
        'iwarp_pair.c',
        'leaks.c',
        'memory_wire.c',
        'mock_host.c',
        'shm_lanes.c',
        'talk.c',
        'talk_script.c',
        'test_predict.c',
        'test_arena.c',
        'test_captures.c',
        'test_cm.c',
        'test_cm_wire.c',
        'test_congestion.c',
        'test_connect.c',
        'test_cq_space.c',
        'test_deferred.c',
        'test_event_queue.c',
        'test_field_reports.c',
        'test_hardware.c',
        'test_icrc.c',
        'test_ip.c',
        'test_iwarp_random.c',
        'test_keys.c',
        'test_lab_switch.c',
        'test_last_word.c',
        'test_loop.c',
        'test_mad.c',
        'test_malformed.c',
        'test_mpa.c',
        'test_order.c',
        'test_pauses.c',
        'test_provider.c',
        'test_qos.c',
        'test_queues.c',
        'test_quota.c',
        'test_rdma_cm.c',
        'test_recovery.c',
        'test_replay.c',
        'test_requester.c',
        'test_responder.c',
        'test_sched.c',
        'test_shm_ring.c',
        'test_shm_wire.c',
        'test_slices.c',
        'test_states.c',
        'test_strays.c',
        'test_subnet.c',
        'test_transfer.c',
        'test_unreliable.c',
        'test_verbs.c',
        'test_wheel.c',
        '../apps/bench/measure/distance.c',
        '../apps/bench/measure/slices.c',
        '../apps/bench/measure/timing.c',
        '../lib/switch/lab_switch.c',
), include_directories: include_directories('../apps'),
        dependencies: [core, criterion, jansson, pcap, cc.find_library('m')])

# services/allocator.c makes these two fail.
executable('services', files(
        'leaks.c',
        'services/allocator.c',
        'services/cluster.c',
        'services/history.c',
        'services/test_conn.c',
        'services/test_fiber.c',
        'services/test_histories.c',
        'services/test_host.c',
        'services/test_kv.c',
        'services/test_leases.c',
        'services/test_nvme.c',
        'services/test_rpc.c',
        'services/test_rpc_wire.c',
        'services/test_store.c',
        'services/test_txn.c',
        'services/test_txn_faults.c',
        'services/test_txn_failover.c',
        'services/test_txn_index.c',
        'services/test_txn_protocols.c',
        'services/txn_bank.c',
        'services/txn_rig.c',
), link_args: ['-Wl,--wrap=malloc', '-Wl,--wrap=calloc'],
        dependencies: [services, nvme, criterion, xxhash_headers])

# test_engine.c counts the calls of these.
wrapped = []
foreach name : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'pthread_mutex_lock']
    wrapped += '-Wl,--wrap=' + name
endforeach

executable('engine', files('leaks.c', 'rig.c', 'rig_pool.c', 'test_engine.c'),
        link_args: wrapped, dependencies: [engine, criterion])

# ports/mock_nic.c and ports/test_sockets.c stand in for these.
wrapped = []
foreach name : [
        'bpf_link_create', 'poll', 'rte_dev_name', 'rte_dev_remove', 'rte_eal_hotplug_add',
        'rte_eal_init', 'rte_eth_allmulticast_enable', 'rte_eth_dev_adjust_nb_rx_tx_desc',
        'rte_eth_dev_callback_register', 'rte_eth_dev_callback_unregister', 'rte_eth_dev_close',
        'rte_eth_dev_configure', 'rte_eth_dev_flow_ctrl_get', 'rte_eth_dev_get_mtu',
        'rte_eth_dev_info_get', 'rte_eth_dev_priority_flow_ctrl_set', 'rte_eth_dev_set_mtu',
        'rte_eth_dev_socket_id', 'rte_eth_dev_start', 'rte_eth_dev_stop', 'rte_eth_dev_vlan_filter',
        'rte_eth_find_next_owned_by', 'rte_eth_link_get_nowait', 'rte_eth_macaddr_get',
        'rte_eth_rx_queue_setup', 'rte_eth_tx_queue_setup', 'rte_flow_create', 'rte_flow_isolate',
        'send', 'sendmmsg', 'uroce_kernel_driver', 'uroce_netdev_open', 'uroce_netdev_read_link',
        'uroce_require_port', 'usleep', 'xsk_socket__create', 'xsk_umem__create']
    wrapped += '-Wl,--wrap=' + name
endforeach

executable('drivers',
        files('leaks.c', 'ports/mock_nic.c', 'ports/test_nic.c', 'ports/test_sockets.c'),
        link_args: wrapped, dependencies: [engine, criterion, kernel_libraries])

executable('lcores', files('lcores.c', 'rig.c', 'rig_pool.c'), dependencies: engine)

# Only for a build with gcc's -fsanitize=thread.
executable('sharing', files('sharing.c', 'rig.c', 'rig_pool.c'), dependencies: engine,
        build_by_default: false)

executable('random', files(
        'random/main.c',
        'random/model.c',
        'random/program.c',
        'random/strays.c',
        'random/world.c',
), dependencies: core)
