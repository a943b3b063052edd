# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'client.c',
        'host.c',
        'host_client.c',
        'one_sided.c',
        'server.c',
        'store.c',
)
