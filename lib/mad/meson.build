# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'agents.c',
        'management.c',
        'manager.c',
        'pma.c',
        'rmpp.c',
        'sma.c',
)
