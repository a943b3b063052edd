# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'events.c',
        'experiment.c',
        'memory.c',
        'network.c',
        'run.c',
        'sim.c',
        'subnet.c',
        'switch.c',
        'testbed.c',
        'topology.c',
        'workloads.c',
)
