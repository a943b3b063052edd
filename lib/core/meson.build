# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'cq.c',
        'keys.c',
        'lane.c',
        'memory.c',
        'qos.c',
        'qp.c',
        'rq.c',
        'sched.c',
        'wheel.c',
)
