# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'cmd_pktgen.c',
        'defects.c',
        'main.c',
        'report.c',
        'send.c',
        'sink.c',
        'stream.c',
)
