# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'client.c',
        'far.c',
        'host.c',
        'readers.c',
        'server.c',
        'store.c',
)
