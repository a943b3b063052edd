# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'memory.c',
        'network.c',
        'sim.c',
)
