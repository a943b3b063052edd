# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'cm.c',
        'fabric.c',
        'own.c',
        'own_cm.c',
        'system.c',
        'system_cm.c',
)
