# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'execute.c',
        'farm.c',
        'fasst.c',
        'fiber.c',
        'ford.c',
        'hybrid.c',
        'index.c',
        'layout.c',
        'membership.c',
        'node.c',
        'phases.c',
        'recovery.c',
        'round_trip.c',
        'txn.c',
        'worker.c',
)
