# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'call.c',
        'capture.c',
        'eal.c',
        'engine.c',
        'impair.c',
        'worker.c',
)
