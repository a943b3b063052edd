# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'cli.c',
        'cmd_bench.c',
        'cmd_demo.c',
        'cmd_doctor.c',
        'cmd_perf.c',
        'cmd_run.c',
        'cmd_serve.c',
        'config.c',
        'main.c',
        'measure/apart.c',
        'measure/bare.c',
        'measure/measure.c',
        'measure/pair.c',
        'measure/pattern.c',
        'measure/rdma.c',
        'measure/rdma_ping.c',
        'measure/rdma_stream.c',
        'measure/tcp.c',
        'measure/timing.c',
        'port_options.c',
)
