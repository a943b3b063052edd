# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'call.c',
        'capture.c',
        'capture_file.c',
        'capture_ring.c',
        'impair.c',
        'loop.c',
        'pcap.c',
        'pipeline.c',
        'stall.c',
)
