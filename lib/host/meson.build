# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'foreign.c',
        'local.c',
        'memfd.c',
        'sink.c',
)
