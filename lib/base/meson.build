# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'error.c',
        'kept_error.c',
        'names.c',
        'quota.c',
        'table.c',
)
