# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'connect.c',
        'context.c',
        'cq.c',
        'datagram.c',
        'events.c',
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
