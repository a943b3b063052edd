/* SPDX-License-Identifier: BSD-3-Clause */

/* The GID table follows the kernel's addresses, as an RNIC's does. */
#include "daemon/lanes.h"
#include "drivers/follow.h"
#include "wire/lab.h"

static void
update_lane(struct uroce_loop *loop, void *arg)
{
	struct uroce_daemon_port *port = arg;
	const struct uroce_device_conf *conf = &port->engine->device->conf;

	uroce_lane_set_addresses(loop->lane, conf->addresses, conf->address_count);
	if (port->lanes != NULL)
		uroce_lanes_publish_now(port->lanes);
}

/* Returns 0, or an errno with the reason why an address is left out. */
static int
update_device(struct uroce_daemon_port *port)
{
	struct uroce_engine *engine = port->engine;
	struct uroce_device_conf *conf = &engine->device->conf;
	int error;

	/* The monitor reads the port's addresses under this lock. */
	pthread_mutex_lock(&engine->collector.lock);
	error = uroce_follow_update(engine->port, port->address_watch);
	pthread_mutex_unlock(&engine->collector.lock);
	memcpy(conf->addresses, engine->port->addresses, sizeof(conf->addresses));
	conf->address_count = engine->port->address_count;
	return error;
}

void
uroce_addresses_follow(struct uroce_daemon_port *port)
{
	if (update_device(port) != 0)
		fprintf(stderr, "uroce serve: warning: %s\n", uroce_last_error());
	uroce_port_call(port, update_lane, port);
}

int
uroce_addresses_start(struct uroce_daemon_port *port)
{
	struct uroce_engine *engine = port->engine;

	port->address_watch = -1;
	engine->device->conf.interface = engine->device->conf.lab_hosts != 0
						 ? UROCE_LAB_INTERFACE + port->number
						 : uroce_port_interface(engine->port);
	if (!port->daemon->conf->ports[port->number].follows_kernel ||
	    !engine->port->driver->can_follow_kernel)
		return 0;
	port->address_watch = uroce_follow_open();
	if (port->address_watch < 0 || !uroce_daemon_watch(port->daemon, port->address_watch,
							   UROCE_EVENT_ADDRESSES + port->number))
		return uroce_fail(errno, "cannot watch the kernel's addresses (%s): give --ip",
				  strerror(errno));
	/* They may have changed before the watch began. The start-up notice covers any left out. */
	update_device(port);
	for (unsigned int i = 0; i < engine->lcore_count; i++)
		update_lane(&engine->lcores[i].loop, port);
	return 0;
}
