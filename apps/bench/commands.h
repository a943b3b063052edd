/* SPDX-License-Identifier: BSD-3-Clause */

/* The commands of uroce-bench. */

#ifndef UROCE_BENCH_COMMANDS_H
#define UROCE_BENCH_COMMANDS_H

#include "common/command.h"

cli_command_fn cmd_bench, cmd_demo, cmd_kv_bench, cmd_nvme_bench, cmd_perf, cmd_txn, cmd_txn_serve;

#endif
