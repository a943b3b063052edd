# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'call.c',
        'client.c',
        'daemon.c',
        'eal.c',
        'engine.c',
        'impair.c',
        'listener.c',
        'live_switch.c',
        'log.c',
        'mirror.c',
        'monitor.c',
        'pcap_file.c',
        'snapshot.c',
        'telemetry.c',
        'worker.c',
)
