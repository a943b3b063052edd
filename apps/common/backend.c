/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/backend.h"

#include <rte_lcore.h>

#include "base/error.h"
#include "common/autostart.h"
#include "common/cli.h"
#include "wire/gid.h"

#define IDLE_POLLS 1000

const char *
site_address(const char *text)
{
	if (uroce_address_parse(text, &(struct uroce_address){0}) != 0)
		cli_usage_error("--%s: %s", cli_option_name, uroce_last_error());
	return text;
}

/* A comma ends an address, unless ",vlan=" or ",v1" goes on with it. */
unsigned int
site_addresses(const char **addresses, unsigned int most)
{
	unsigned int count = 0;

	for (const char *at = optarg, *end;; at = end + 1) {
		for (end = strchrnul(at, ','); end[0] == ',' && end[1] == 'v';)
			end = strchrnul(end + 1, ',');
		if (count == most)
			cli_usage_error("--%s takes at most %u addresses", cli_option_name, most);
		at += strspn(at, " ");
		/* Like an argument, it lasts as long as the process. */
		addresses[count++] = site_address(strndup(at, end - at));
		if (*end == '\0')
			return count;
	}
}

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
	conf->lcores = backend->lcores;
	conf->lcore_count = backend->lane_count;
	conf->polled_by_program = true;
	/* Only --lcores says that it has CPUs to itself. */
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

	if (backend->device != NULL && port->conf.port != NULL)
		cli_usage_error("give --port or --device, not both");
	if (port->conf.port == NULL && (port->conf.addresses != NULL || port->lcores != NULL ||
					port->conf.tuning != NULL || port->eal != NULL))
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
