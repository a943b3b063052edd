# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'client.c',
        'client_calls.c',
        'client_iwarp.c',
        'client_session.c',
        'queues.c',
        'server.c',
        'server_iwarp.c',
        'server_replies.c',
        'server_sessions.c',
)
