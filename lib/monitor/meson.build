# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'collector.c',
        'monitor.c',
        'snapshot.c',
)
