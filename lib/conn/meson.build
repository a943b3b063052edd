# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'conn.c',
        'loopback.c',
        'pool.c',
        'qp.c',
        'send.c',
)
