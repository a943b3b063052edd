# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'live_switch.c',
)
