# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'answer.c',
        'completer.c',
        'congestion.c',
        'cq.c',
        'execute.c',
        'failure.c',
        'held.c',
        'input_runs.c',
        'keys.c',
        'memory.c',
        'output_runs.c',
        'qp.c',
        'qp_modify.c',
        'receive.c',
        'requester.c',
        'responder.c',
        'retry.c',
        'sched.c',
        'transport.c',
        'wheel.c',
)
