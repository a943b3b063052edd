# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'local.c',
        'memif.c',
        'memif_relay.c',
        'port.c',
)
