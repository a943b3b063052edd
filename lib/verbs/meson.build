# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'connect.c',
        'context.c',
        'cq.c',
        'datagram.c',
        'descriptor.c',
        'event_queue.c',
        'events.c',
        'ipc.c',
        'ipc_backend.c',
        'ipc_connect.c',
        'listen.c',
        'mapping.c',
        'memory.c',
        'post.c',
        'qp.c',
        'query.c',
        'srq.c',
        'version.c',
)
