# SPDX-License-Identifier: BSD-3-Clause
sources = files(
        'directory.c',
        'receive.c',
        'ring.c',
        'send.c',
        'wire.c',
        'wire_ops.c',
)
