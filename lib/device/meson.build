# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'arena.c',
        'cmd_cq.c',
        'cmd_memory.c',
        'cmd_qp.c',
        'cmd_srq.c',
        'context.c',
        'device.c',
        'event_queue.c',
        'gsi.c',
        'infiniband.c',
        'lane.c',
        'multicast.c',
        'object.c',
        'qp_ops.c',
        'report.c',
        'route.c',
        'suspend.c',
        'vf.c',
        'xrc.c',
)
