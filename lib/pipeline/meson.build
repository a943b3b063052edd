# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'object.c',
        'pipeline.c',
)
