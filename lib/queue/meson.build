# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'entry.c',
        'event.c',
)
