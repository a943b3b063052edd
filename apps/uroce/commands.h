/* SPDX-License-Identifier: BSD-3-Clause */

/* The commands that the 'uroce' program holds itself. */

#ifndef UROCE_COMMANDS_H
#define UROCE_COMMANDS_H

#include "common/command.h"

cli_command_fn cmd_analyze, cmd_capture, cmd_doctor, cmd_kv, cmd_lab, cmd_pipeline, cmd_run,
	cmd_serve, cmd_sim, cmd_stat, cmd_switch, cmd_tenant;
cli_command_fn cmd_lab_cut, cmd_lab_impair, cmd_lab_heal, cmd_lab_kill, cmd_lab_start;
cli_command_fn cmd_nvme, cmd_nvme_serve;
cli_command_fn cmd_kv_serve, cmd_kv_host, cmd_kv_get, cmd_kv_put, cmd_kv_del;

#endif
