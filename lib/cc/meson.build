# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'dcqcn.c',
        'pacer.c',
        'tuning.c',
        'window.c',
)
