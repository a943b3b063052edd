# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'error.c',
        'names.c',
        'table.c',
)
