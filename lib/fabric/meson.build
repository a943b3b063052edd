# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'fabric.c',
        'own.c',
        'system.c',
)
