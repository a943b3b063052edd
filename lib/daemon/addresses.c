/* SPDX-License-Identifier: BSD-3-Clause */

/* The GID table follows the kernel's addresses, as an RNIC's does. */
#include <sys/epoll.h>

#include "daemon/lanes.h"
#include "drivers/follow.h"

static void
update_lane(struct uroce_loop *loop, void *arg)
{
	struct uroce_daemon *daemon = arg;
	const struct uroce_device_conf *conf = &daemon->engine->device->conf;

	uroce_lane_set_addresses(loop->lane, conf->addresses, conf->address_count);
	if (daemon->lanes != NULL)
		uroce_lanes_publish_addresses(daemon->lanes);
}

/* Returns 0, or an errno with the reason why an address is left out. */
static int
update_device(struct uroce_daemon *daemon)
{
	struct uroce_engine *engine = daemon->engine;
	struct uroce_device_conf *conf = &engine->device->conf;
	int error;

	/* The monitor reads the port's addresses under this lock. */
	pthread_mutex_lock(&engine->collector.lock);
	error = uroce_follow_update(engine->port, daemon->address_watch);
	pthread_mutex_unlock(&engine->collector.lock);
	memcpy(conf->addresses, engine->port->addresses, sizeof(conf->addresses));
	conf->address_count = engine->port->address_count;
	return error;
}

void
uroce_addresses_follow(struct uroce_daemon *daemon)
{
	if (update_device(daemon) != 0)
		fprintf(stderr, "uroce serve: warning: %s\n", uroce_last_error());
	for (unsigned int i = 0; i < daemon->engine->lcore_count; i++)
		uroce_lcore_call(&daemon->lcores[i], update_lane, daemon);
}

int
uroce_addresses_start(struct uroce_daemon *daemon)
{
	struct uroce_engine *engine = daemon->engine;

	daemon->address_watch = -1;
	engine->device->conf.interface = uroce_port_interface(engine->port);
	if (!daemon->conf->follows_kernel || !engine->port->driver->can_follow_kernel)
		return 0;
	daemon->address_watch = uroce_follow_open();
	if (daemon->address_watch < 0 ||
	    epoll_ctl(daemon->control_epoll, EPOLL_CTL_ADD, daemon->address_watch,
		      &(struct epoll_event){EPOLLIN, {&daemon->address_watch}}) != 0)
		return uroce_fail(errno, "cannot watch the kernel's addresses (%s): give --ip",
				  strerror(errno));
	/* They may have changed before the watch began. The start-up notice covers any left out. */
	update_device(daemon);
	for (unsigned int i = 0; i < engine->lcore_count; i++)
		update_lane(&engine->lcores[i].loop, daemon);
	return 0;
}
