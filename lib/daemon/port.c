/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's ports. Each has an engine of its own, on its own lcores. */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "host/memfd.h"

/* EAL's lcores are dealt to the ports in turn. Returns how many this one gets. */
static unsigned int
deal_lcores(unsigned int number, unsigned int port_count, unsigned int ids[RTE_MAX_LCORE])
{
	unsigned int all[RTE_MAX_LCORE] = {rte_get_main_lcore()}, total = 1, count = 0, id;

	RTE_LCORE_FOREACH_WORKER(id)
		all[total++] = id;
	for (unsigned int i = number; i < total; i += port_count)
		ids[count++] = all[i];
	return count;
}

/* The `find_on_port` of the port's device and of its VFs. Only the control thread calls it. */
static const uint8_t *
find_on_port(void *arg, const struct uroce_address *dest)
{
	const struct uroce_tenant_device *device = uroce_port_find_address(arg, dest);

	return device != NULL && !uroce_gid_is_loopback(&dest->gid) ? device->conf->mac : NULL;
}

const struct uroce_tenant_device *
uroce_port_find_address(const struct uroce_daemon_port *port, const struct uroce_address *address)
{
	for (unsigned int index = 0; index < UROCE_MAX_TENANTS; index++) {
		const struct uroce_tenant_device *device = port->devices[index];

		for (uint32_t i = 0; device != NULL && i < device->conf->address_count; i++)
			if (device->conf->addresses[i].vlan == address->vlan &&
			    uroce_gid_equal(&device->conf->addresses[i].gid, &address->gid))
				return device;
	}
	return NULL;
}

static int
create_engine(struct uroce_daemon_port *port)
{
	const struct uroce_daemon_conf *all = port->daemon->conf;
	struct uroce_engine_conf conf = all->ports[port->number].engine;
	struct uroce_engine_extras extras = {
		.number = port->number, .lab_hosts = all->lab_hosts, .qos = all->qos};
	unsigned int ids[RTE_MAX_LCORE];

	conf.lcores = ids;
	conf.lcore_count = deal_lcores(port->number, all->port_count, ids);
	conf.polled_by_program = true;
	if (conf.lcore_count == 0)
		return uroce_fail(EINVAL, "each port needs an lcore, so give --lcores at least %u",
				  all->port_count);
	if (port->daemon->lcore_count + conf.lcore_count > UROCE_MAX_LANES)
		return uroce_fail(EINVAL, "a daemon runs on at most %d lcores, not %u",
				  UROCE_MAX_LANES, rte_lcore_count());
	/* Each suspended batch keeps the mbufs that it was receiving or building. */
	extras.spare_buffers = UROCE_MAX_SUSPENDED * UROCE_IMPAIRED_BURST +
			       conf.lcore_count * 2 * UROCE_PIPELINE_DELAYED;
	port->engine = uroce_engine_create_with(&conf, &extras);
	return port->engine != NULL ? 0 : errno;
}

int
uroce_port_start(struct uroce_daemon *daemon)
{
	struct uroce_daemon_port *port = &daemon->ports[daemon->port_count];
	int error;

	port->daemon = daemon;
	port->number = daemon->port_count;
	port->status = uroce_memfd_create(sizeof(*port->status), false, &port->status_fd);
	if (port->status == NULL)
		return uroce_fail(errno, "cannot prepare the daemon: %s", strerror(errno));
	port->status->shares_cpus = daemon->conf->shares_cpus;
	if ((error = create_engine(port)) != 0)
		return error;
	daemon->port_count++;
	port->engine->device->conf.network = daemon->conf->network;
	port->lcores = &daemon->lcores[daemon->lcore_count];
	daemon->lcore_count += port->engine->lcore_count;
	if (daemon->conf->lab_hosts == 0) {
		port->engine->device->conf.find_on_port = find_on_port;
		port->engine->device->conf.port = port;
	}
	if ((error = uroce_addresses_start(port)) != 0 || (error = uroce_lanes_open(port)) != 0)
		return error;
	if (daemon->conf->network == UROCE_NETWORK_INFINIBAND)
		return uroce_daemon_subnet_open(port);
	return daemon->conf->lab_hosts != 0 ? uroce_lab_open(port) : 0;
}

int
uroce_port_stop(struct uroce_daemon_port *port)
{
	int error;

	for (unsigned int i = 0; i < port->engine->lcore_count; i++)
		port->engine->device->lanes[i].pass_mad = NULL;
	uroce_lab_close(port);
	uroce_daemon_subnet_close(port);
	error = uroce_engine_destroy(port->engine);
	uroce_pipeline_destroy(port->pipeline);
	uroce_lanes_close(port);
	munmap(port->status, sizeof(*port->status));
	close(port->status_fd);
	return error;
}

void
uroce_port_call(struct uroce_daemon_port *port, uroce_call_fn *run, void *arg)
{
	for (unsigned int i = 0; i < port->engine->lcore_count; i++)
		uroce_lcore_call(&port->lcores[i], run, arg);
}

bool
uroce_port_allows_lanes(const struct uroce_daemon_port *port)
{
	return port->lanes != NULL && (port->daemon->conf->lab_hosts != 0 ||
				       (port->pipeline == NULL && port->vf_count == 0));
}

static void
set_stage(struct uroce_loop *loop, void *arg)
{
	struct uroce_daemon_port *port = arg;
	struct uroce_loop_pipeline *own = &port->lcores[loop->lane->index].pipeline;
	struct uroce_stage *stage =
		port->pipeline != NULL ? uroce_pipeline_stage(port->pipeline, loop->lane->index)
				       : NULL;

	loop->stage = stage;
	if (port->lab != NULL) {
		uroce_lab_set_stage(port, stage);
	} else {
		own->stage = stage;
		loop->pipeline = own;
	}
}

/* A program never runs across a copy, so not even a suspended batch still uses the old one. */
void
uroce_port_set_pipeline(struct uroce_daemon_port *port, struct uroce_pipeline *pipeline)
{
	struct uroce_pipeline *old = port->pipeline;

	port->pipeline = pipeline;
	uroce_port_call(port, set_stage, port);
	uroce_pipeline_destroy(old);
}
