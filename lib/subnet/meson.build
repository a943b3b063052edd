# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'link.c',
        'switch.c',
        'topology.c',
)
