# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'client.c',
        'command.c',
        'daemon.c',
        'lcore.c',
        'hold.c',
        'listener.c',
        'takeover.c',
        'tasks.c',
        'user.c',
        'write_behind.c',
)
