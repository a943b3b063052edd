# SPDX-License-Identifier: BSD-3-Clause
sources = files(
        'analysis.c',
        'exchange.c',
        'findings.c',
        'pairing.c',
        'reader.c',
        'requests.c',
        'sequence.c',
        'unwrap.c',
)
