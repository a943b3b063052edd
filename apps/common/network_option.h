/* SPDX-License-Identifier: BSD-3-Clause */

/* --network, which sets UROCE_NETWORK for this process and for those that it starts. */

#ifndef UROCE_COMMON_NETWORK_OPTION_H
#define UROCE_COMMON_NETWORK_OPTION_H

#include "common/options.h"
#include "device/command.h"

/* It has no target, so a table includes it with CLI_INCLUDE_ROWS(). */
extern const struct cli_option network_options[];
/* Likewise --sm, which sets UROCE_SM. A daemon reads that when it starts. */
extern const struct cli_option manager_options[];

void network_choose(enum uroce_network network);
/* What the option or the variable has chosen, or else RoCE. Exits if the variable is wrong. */
enum uroce_network network_chosen(void);
/* For a benchmark that has no --connect. Exits unless the network is RoCE. */
void network_refuse_own_server(void);
/* Exits if --sm has been given for another network. */
bool network_has_external_sm(void);

#endif
