# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'id.c',
        'input.c',
        'message.c',
        'output.c',
)
