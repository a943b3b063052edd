# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'clock.c',
        'events.c',
        'experiment.c',
        'memory.c',
        'network.c',
        'sim.c',
        'switch.c',
)
