# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'connect.c',
        'context.c',
        'cq.c',
        'datagram.c',
        'descriptor.c',
        'event_queue.c',
        'events.c',
        'hello.c',
        'listen.c',
        'mapping.c',
        'memory.c',
        'message.c',
        'post.c',
        'qp.c',
        'query.c',
        'remote.c',
        'srq.c',
        'version.c',
)
