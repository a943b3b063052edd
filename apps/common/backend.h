/* SPDX-License-Identifier: BSD-3-Clause */

/* Where a command that is written on a fabric runs: on a port, on a system RNIC, or on the daemon.
 */

#ifndef UROCE_COMMON_BACKEND_H
#define UROCE_COMMON_BACKEND_H

#include "common/port_options.h"
#include "uroce_fabric.h"

#define OPT_DEVICE (OPT_CONFIG - 1)

/* clang-format off */
#define SITE_OPTIONS {"device", required_argument, NULL, OPT_DEVICE}, PORT_OPTIONS

#define SITE_HELP \
	"With neither --port nor --device it runs on the daemon, and starts one if none is up.\n" \
	"  --device NAME       an RNIC of the system's libibverbs, such as mlx5_0\n" \
	"  --port KIND[:NAME]  an engine of its own; with --ip, --lcores, --config, and the other\n" \
	"                      options of 'uroce serve' for its port\n"
/* clang-format on */

struct backend {
	struct port_options port;
	const char *device;
	struct uroce_engine *engine; /* with a port; the command polls it on every lcore */
	unsigned int lcores[UROCE_MAX_LANES], lane_count;
};

/* Both exit if the option's value is bad. The second reads a list, and returns its length. */
const char *site_address(const char *text);
unsigned int site_addresses(const char **addresses, unsigned int most);

/* Exits on a failure. Without `many_lanes`, only the first of --lcores is used. */
void backend_open(struct backend *backend, bool many_lanes);
void backend_close(struct backend *backend);

/* Both on that lane's thread. NULL, with a reason. */
struct uroce_fabric *backend_open_fabric(const struct backend *backend, unsigned int lane);
void backend_close_fabric(const struct backend *backend, struct uroce_fabric *fabric);

/*
 * For a server's loop, after its poll: runs the engine, if there is one. True once the server has
 * been idle for long enough to sleep. `idle_polls` starts at 0.
 */
bool backend_may_sleep(const struct backend *backend, struct uroce_fabric *fabric, bool worked,
		       unsigned int *idle_polls);

#endif
