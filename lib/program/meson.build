# SPDX-License-Identifier: BSD-3-Clause
program_sources = files(
        'calls.c',
        'context.c',
        'control.c',
        'engine.c',
        'guard.c',
        'lane.c',
        'progress.c',
        'watch.c',
)
sources = program_sources
