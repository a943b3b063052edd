# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'context.c',
        'eal.c',
        'engine.c',
        'log.c',
        'telemetry.c',
)
