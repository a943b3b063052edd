/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/backend.h"

#include <rte_lcore.h>

#include "base/error.h"
#include "common/autostart.h"
#include "common/cli.h"
#include "common/network_option.h"

#define IDLE_POLLS 1000

#define CLI_STRUCT struct backend
/* clang-format off */
static const struct cli_option device_options[] = {
	{"device", "NAME", "an RNIC of the system's libibverbs, such as mlx5_0", CLI_TEXT(device)},
	{CLI_INCLUDE(port, port_options)},
	{CLI_INCLUDE_ROWS(network_options)},
	{0},
};

const struct cli_option backend_options[] = {
	{.help = "With --device it runs on an RNIC, and with --port on an engine of its own.\n"
		 "With neither it runs on the daemon, and starts one if none is up.\n",
	 CLI_INCLUDE_ROWS(device_options)},
	{0},
};
/* clang-format on */

static int
start_engine(struct backend *backend, bool many_lanes)
{
	struct uroce_engine_conf *conf = &backend->port.conf;
	unsigned int lcore;

	port_options_default_addresses(&backend->port);
	if (uroce_eal_init_for(conf->port, backend->port.lcores, backend->port.eal) != 0)
		return errno;
	if (rte_lcore_count() > UROCE_MAX_LANES)
		return uroce_fail(EINVAL, "an engine has at most %d lcores", UROCE_MAX_LANES);
	backend->lcores[0] = rte_lcore_id();
	RTE_LCORE_FOREACH_WORKER(lcore) {
		if (many_lanes)
			backend->lcores[backend->lane_count++] = lcore;
	}
	conf->tuning = backend->port.tuning.text;
	conf->lcores = backend->lcores;
	conf->lcore_count = backend->lane_count;
	conf->polled_by_program = true;
	/* Without --lcores, the engine may be sharing its CPU with other processes. */
	conf->yield_when_idle |= backend->port.lcores == NULL;
	if ((backend->engine = uroce_engine_create(conf)) == NULL)
		return errno;
	port_print_notice(backend->engine);
	return 0;
}

void
backend_open(struct backend *backend, bool many_lanes)
{
	const struct port_options *port = &backend->port;
	int error = 0;

	if (network_chosen() == UROCE_NETWORK_IWARP &&
	    (port->conf.port != NULL || port->lcores != NULL))
		cli_usage_error(
			"iWARP runs on the kernel's TCP, so it takes no --port or --lcores");
	if (network_chosen() == UROCE_NETWORK_INFINIBAND && port->conf.port != NULL)
		cli_usage_error("InfiniBand is a link in software, so it takes no --port");
	if (backend->device != NULL && port->conf.port != NULL)
		cli_usage_error("give --port or --device, not both");
	if (port->conf.port == NULL && (port->conf.addresses != NULL || port->lcores != NULL ||
					*port->tuning.text != '\0' || port->eal != NULL))
		cli_usage_error("--ip, --lcores, tuning and EAL options go with --port");
	if (port->conf.port == NULL && (port->conf.loss != 0 || port->conf.delay_us != 0))
		cli_usage_error("--loss and --delay go with --port");
	backend->lane_count = 1;
	if (port->conf.port != NULL)
		error = start_engine(backend, many_lanes);
	else if (backend->device == NULL && autostart_attach(0, -1) < 0)
		error = ENODEV;
	if (error == EINVAL)
		cli_usage_error("%s", uroce_last_error());
	if (error != 0)
		exit(cli_failure("%s", uroce_last_error()));
}

void
backend_close(struct backend *backend)
{
	if (backend->engine != NULL)
		uroce_engine_destroy(backend->engine);
}

struct uroce_fabric *
backend_open_fabric(const struct backend *backend, unsigned int lane)
{
	struct ibv_context *context;
	struct uroce_fabric *fabric;
	struct uroce_failure failure;

	if (backend->device != NULL)
		return uroce_fabric_open_system(backend->device);
	context = backend->engine != NULL ? uroce_engine_open(backend->engine, lane)
					  : uroce_open_device();
	if (context == NULL)
		return NULL;
	fabric = uroce_fabric_open(context);
	if (fabric == NULL) {
		uroce_failure_keep(&failure, errno);
		uroce_close_device(context);
		uroce_failure_raise(&failure);
	}
	return fabric;
}

bool
backend_may_sleep(const struct backend *backend, struct uroce_fabric *fabric, bool worked,
		  unsigned int *idle_polls)
{
	if (backend->engine != NULL) {
		uroce_engine_poll(backend->engine);
	} else if (worked) {
		*idle_polls = 0;
	} else if (*idle_polls < IDLE_POLLS) {
		++*idle_polls;
		fabric->progress(fabric);
	}
	return *idle_polls == IDLE_POLLS;
}

void
backend_close_fabric(const struct backend *backend, struct uroce_fabric *fabric)
{
	struct ibv_context *context = fabric->context;

	uroce_fabric_close(fabric);
	if (backend->device == NULL)
		uroce_close_device(context);
}
