# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'ack_timer.c',
        'completer.c',
        'congestion.c',
        'execute.c',
        'failure.c',
        'input.c',
        'ooo.c',
        'output.c',
        'qp.c',
        'qp_modify.c',
        'receive.c',
        'recovery.c',
        'requester.c',
        'responder.c',
        'response.c',
        'retire.c',
        'transport.c',
        'tx.c',
)
