# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'command.c',
        'handshake.c',
        'id.c',
        'socket.c',
        'stream.c',
        'tcp.c',
)
