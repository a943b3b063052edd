# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'error.c',
        'failure.c',
        'names.c',
        'table.c',
)
