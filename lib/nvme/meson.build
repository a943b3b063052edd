# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'admin.c',
        'command.c',
        'connection.c',
        'controller.c',
        'disk.c',
        'disk_queue.c',
        'exchange.c',
        'identify.c',
        'initiator.c',
        'initiator_queue.c',
        'io.c',
        'listener.c',
        'log_page.c',
        'server.c',
        'setup.c',
)
