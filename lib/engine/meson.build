# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'call.c',
        'eal.c',
        'engine.c',
        'impair.c',
        'live_switch.c',
        'log.c',
        'mirror.c',
        'monitor.c',
        'pcap_file.c',
        'snapshot.c',
        'stall.c',
        'telemetry.c',
        'worker.c',
)
