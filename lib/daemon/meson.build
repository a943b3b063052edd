# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'addresses.c',
        'client.c',
        'command.c',
        'daemon.c',
        'hold.c',
        'lanes.c',
        'lanes_watch.c',
        'lcore.c',
        'listener.c',
        'sysfs.c',
        'sysfs_files.c',
        'takeover.c',
        'tasks.c',
        'user.c',
        'write_behind.c',
        'xrc_files.c',
)
