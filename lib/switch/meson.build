# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'lab_switch.c',
        'live_switch.c',
)
