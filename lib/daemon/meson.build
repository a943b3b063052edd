# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'addresses.c',
        'admin.c',
        'client.c',
        'command.c',
        'daemon.c',
        'hold.c',
        'lab.c',
        'lanes.c',
        'lanes_watch.c',
        'lcore.c',
        'listener.c',
        'port.c',
        'sysfs.c',
        'sysfs_files.c',
        'takeover.c',
        'tasks.c',
        'tenant.c',
        'user.c',
        'write_behind.c',
        'xrc_files.c',
)
