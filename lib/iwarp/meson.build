# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'failure.c',
        'fpdu.c',
        'input.c',
        'output.c',
        'qp.c',
        'rdmap.c',
        'setup.c',
)
