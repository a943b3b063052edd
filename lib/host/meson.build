# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'event_socket.c',
        'foreign.c',
        'local.c',
        'memfd.c',
        'random.c',
)
