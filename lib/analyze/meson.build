# SPDX-License-Identifier: BSD-3-Clause
sources = files(
        'analysis.c',
        'exchange.c',
        'findings.c',
        'history.c',
        'pairing.c',
        'reader.c',
        'requests.c',
        'reuse.c',
        'sequence.c',
        'unexpected.c',
        'unwrap.c',
)
