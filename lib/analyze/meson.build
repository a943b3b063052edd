# SPDX-License-Identifier: BSD-3-Clause
sources = files(
        'analysis.c',
        'cm_connection.c',
        'dissect.c',
        'findings.c',
        'pairing.c',
        'reader.c',
        'request_log.c',
        'requests.c',
        'reuse.c',
        'sequence.c',
        'unexpected.c',
)
