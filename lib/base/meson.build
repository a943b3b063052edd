# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'buddy.c',
        'error.c',
        'names.c',
        'quota.c',
        'saved_error.c',
        'table.c',
)
