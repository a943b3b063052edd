/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tenants. Each has a socket, a connection manager, a view of sysfs and a VF on a port. The first
 * is the daemon's own programs, whose devices are the ports themselves. In a lab, each host is a
 * tenant with a VF on every port.
 */
#include <ctype.h>
#include <rte_ether.h>

#include "daemon/subnet.h"
#include "host/random.h"
#include "wire/lab.h"

static struct uroce_tenant *
find_tenant(const struct uroce_daemon *daemon, const char *name)
{
	struct uroce_tenant *tenant;

	LIST_FOREACH(tenant, &daemon->tenants, link)
		if (tenant->index != 0 && strcasecmp(tenant->conf.name, name) == 0)
			break;
	return tenant;
}

static int
check_addresses(const struct uroce_daemon_port *port, const struct uroce_vf_addresses *own)
{
	if (own->count == 0 || own->count > UROCE_MAX_GIDS ||
	    own->gateway_count > UROCE_MAX_GATEWAYS)
		return uroce_fail(EINVAL, "a tenant has 1 to %d addresses, and up to %d gateways",
				  UROCE_MAX_GIDS, UROCE_MAX_GATEWAYS);
	for (const struct uroce_address *one = own->addresses; one < own->addresses + own->count;
	     one++) {
		const struct uroce_tenant_device *other = uroce_port_find_address(port, one);

		if (one->framing > UROCE_FRAMING_GRH || uroce_address_is_empty(one) ||
		    uroce_gid_is_multicast(&one->gid) || uroce_gid_is_loopback(&one->gid))
			return uroce_fail(EINVAL, "a tenant cannot have the address %s",
					  uroce_gid_text(&one->gid).text);
		if (other != NULL)
			return uroce_fail(EADDRINUSE, "%s is already the address of %s%s",
					  uroce_gid_text(&one->gid).text,
					  other->vf != NULL ? "the tenant " : "the port",
					  other->tenant->conf.name);
	}
	if (own->mac[0] & 1)
		return uroce_fail(EINVAL, "a tenant cannot have a multicast MAC address");
	for (unsigned int i = 0; i < UROCE_MAX_TENANTS; i++)
		if (port->devices[i] != NULL &&
		    memcmp(port->devices[i]->conf->mac, own->mac, UROCE_MAC_LEN) == 0)
			return uroce_fail(EADDRINUSE,
					  RTE_ETHER_ADDR_PRT_FMT " is already the MAC address of "
								 "%s%s: give another with mac",
					  own->mac[0], own->mac[1], own->mac[2], own->mac[3],
					  own->mac[4], own->mac[5],
					  i != 0 ? "the tenant " : "the port",
					  port->devices[i]->tenant->conf.name);
	return 0;
}

static void
add_on_lcore(struct uroce_loop *loop, void *arg)
{
	const struct uroce_tenant_device *device = arg;

	uroce_lane_add_vf(loop->lane, device->vf);
	if (device->port->lab != NULL)
		uroce_lab_publish(device->port);
}

static void
remove_on_lcore(struct uroce_loop *loop, void *arg)
{
	uroce_lane_remove_vf(loop->lane, ((struct uroce_tenant_device *)arg)->vf);
}

static void
describe(const struct uroce_tenant_device *device)
{
	const struct uroce_tenant *tenant = device->tenant;
	const struct uroce_vf_addresses *own = &device->on_port.own;
	struct uroce_tenant_info info = {.serial = device->instance,
					 .number = device->conf->number,
					 .device_count = tenant->daemon->conf->lab_hosts != 0
								 ? tenant->daemon->port_count
								 : 1,
					 .weight = UROCE_MAX(tenant->conf.weight, 1),
					 .mbps = tenant->conf.mbps,
					 .may_capture = tenant->daemon->conf->lab_hosts != 0,
					 .address_count = own->count};

	memcpy(info.name, tenant->conf.name, sizeof(info.name));
	memcpy(info.mac, own->mac, sizeof(info.mac));
	memcpy(info.addresses, own->addresses, sizeof(info.addresses));
	uroce_collector_set_tenant(&device->port->engine->collector, tenant->index, &info);
}

/* Makes the tenant's next device. Returns 0, or an errno with a reason. */
static int
create_vf(struct uroce_tenant *tenant, struct uroce_tenant_device *device,
	  const struct uroce_vf_addresses *own)
{
	struct uroce_daemon_port *port = device->port;
	struct uroce_device_conf conf = port->engine->device->conf;
	int error = check_addresses(port, own);

	device->on_port = (struct uroce_port_vf){port->engine->port, *own};
	if (error != 0 || (error = uroce_port_add_vf(&device->on_port)) != 0)
		return error;
	memcpy(conf.mac, own->mac, UROCE_MAC_LEN);
	for (uint32_t i = 0; i < UROCE_MAX_GIDS; i++)
		conf.addresses[i] = i < own->count ? own->addresses[i] : UROCE_EMPTY_ADDRESS;
	conf.address_count = own->count;
	conf.number = tenant->device_count;
	conf.interface =
		tenant->daemon->conf->lab_hosts != 0 ? conf.interface : if_nametoindex("lo");
	conf.has_all_loopback = false;
	conf.resolve = uroce_port_vf_resolve;
	conf.arg = &device->on_port;
	device->vf = uroce_vf_create(&conf, tenant->index, tenant->conf.weight, tenant->conf.mbps);
	if (device->vf == NULL) {
		uroce_port_remove_vf(&device->on_port);
		return ENOMEM;
	}
	device->vf->owner = tenant;
	device->conf = &device->vf->conf;
	return 0;
}

/* `own` is NULL for the port's own device. */
static int
add_device(struct uroce_tenant *tenant, struct uroce_daemon_port *port,
	   const struct uroce_vf_addresses *own)
{
	struct uroce_tenant_device *device = &tenant->devices[tenant->device_count];
	int error;

	*device = (struct uroce_tenant_device){tenant, port, &port->engine->device->conf};
	device->instance = (uint64_t)uroce_system_random(NULL) << 32 | uroce_system_random(NULL);
	if (own != NULL && (error = create_vf(tenant, device, own)) != 0)
		return error;
	tenant->device_count++;
	port->devices[tenant->index] = device;
	return 0;
}

/* Frames find a VF from now on, so its connection manager must exist. */
static void
start_vf(struct uroce_tenant_device *device)
{
	if (device->port->lanes != NULL)
		uroce_lanes_clear_counters(device->port->lanes, device->tenant->index);
	uroce_port_call(device->port, add_on_lcore, device);
	if (device->port->subnet != NULL)
		uroce_daemon_subnet_follow(device->port->subnet);
	device->port->vf_count++;
	describe(device);
}

static void
stop_vf(struct uroce_tenant_device *device)
{
	uroce_collector_set_tenant(&device->port->engine->collector, device->tenant->index,
				   &(struct uroce_tenant_info){0});
	uroce_port_call(device->port, remove_on_lcore, device);
	device->port->vf_count--;
}

/* No lane has its VFs. */
static void
free_tenant(struct uroce_tenant *tenant)
{
	uroce_gsi_destroy(tenant->gsi);
	for (uint32_t i = 0; i < tenant->device_count; i++) {
		struct uroce_tenant_device *device = &tenant->devices[i];

		device->port->devices[tenant->index] = NULL;
		uroce_port_remove_vf(&device->on_port);
		free(device->vf);
	}
	free(tenant);
}

static int
add_devices(struct uroce_tenant *tenant)
{
	struct uroce_daemon *daemon = tenant->daemon;
	struct uroce_vf_addresses own = tenant->conf.own;
	int error = 0;

	if (tenant->index != 0 && daemon->conf->lab_hosts == 0) {
		if (rte_is_zero_ether_addr((void *)own.mac))
			uroce_gid_derive_mac(&own.addresses[0].gid, own.mac);
		return add_device(tenant, &daemon->ports[tenant->conf.device], &own);
	}
	for (unsigned int i = 0; error == 0 && i < daemon->port_count; i++) {
		own = (struct uroce_vf_addresses){
			.count = 1, .addresses = {uroce_lab_address(i, tenant->index)}};
		uroce_lab_mac(i, tenant->index, own.mac);
		error = add_device(tenant, &daemon->ports[i], tenant->index != 0 ? &own : NULL);
	}
	return error;
}

/* On failure: NULL, with a reason. */
static struct uroce_tenant *
create(struct uroce_daemon *daemon, uint32_t index, const struct uroce_tenant_conf *conf)
{
	struct uroce_tenant *tenant = calloc(1, sizeof(*tenant));
	const struct uroce_device_conf *confs[UROCE_MAX_DEVICES];
	struct uroce_failure failure;

	if (tenant == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a tenant");
	tenant->daemon = daemon;
	tenant->index = index;
	tenant->conf = *conf;
	tenant->user.quota.all = &daemon->resources;
	tenant->user.quota.is_operator = daemon->conf->lab_hosts != 0;
	memcpy(tenant->user.quota.most, conf->most, sizeof(conf->most));
	if (add_devices(tenant) == 0) {
		for (uint32_t i = 0; i < tenant->device_count; i++)
			confs[i] = tenant->devices[i].conf;
		tenant->gsi = uroce_gsi_create(confs, tenant->device_count);
	}
	if (tenant->gsi != NULL && daemon->conf->network == UROCE_NETWORK_INFINIBAND) {
		tenant->gsi->send_by_lid = uroce_umad_send_for_cm;
		tenant->gsi->owner = tenant;
	}
	if (tenant->gsi != NULL)
		return tenant;
	uroce_failure_keep(&failure, errno);
	free_tenant(tenant);
	uroce_failure_raise(&failure);
	return NULL;
}

static int
start_serving(struct uroce_tenant *tenant)
{
	struct uroce_daemon *daemon = tenant->daemon;
	int error = uroce_sysfs_open(tenant);

	if (error != 0)
		return error;
	if (!uroce_daemon_watch(daemon, tenant->listener.socket,
				UROCE_EVENT_LISTENER + tenant->index)) {
		uroce_sysfs_close(tenant);
		return uroce_fail(errno, "cannot watch a socket: %s", strerror(errno));
	}
	daemon->tenants_by_index[tenant->index] = tenant;
	LIST_INSERT_HEAD(&daemon->tenants, tenant, link);
	return 0;
}

int
uroce_tenant_add_first(struct uroce_daemon *daemon, const struct uroce_listener *listener)
{
	struct uroce_tenant *tenant = create(daemon, 0, &(struct uroce_tenant_conf){0});

	if (tenant == NULL)
		return errno;
	tenant->listener = *listener;
	return start_serving(tenant);
}

/* The tenant's index; or 0, with a reason. A lab's host has its own number. */
static uint32_t
choose_index(const struct uroce_daemon *daemon, const struct uroce_tenant_conf *conf)
{
	uint32_t index = UROCE_MAX(conf->lab_host, 1);

	if (conf->lab_host > daemon->conf->lab_hosts ||
	    (conf->lab_host == 0 && daemon->conf->lab_hosts != 0)) {
		uroce_set_error(EINVAL, "a lab has hosts, and no other tenants");
		return 0;
	}
	while (conf->lab_host == 0 && index < UROCE_MAX_TENANTS - 1 &&
	       daemon->tenants_by_index[index] != NULL)
		index++;
	if (daemon->tenants_by_index[index] == NULL)
		return index;
	uroce_set_error(ENOSPC, "a daemon has at most %d tenants", UROCE_MAX_TENANTS - 1);
	return 0;
}

static int
check_conf(const struct uroce_daemon *daemon, const struct uroce_tenant_conf *conf)
{
	if (!uroce_tenant_name_is_valid(conf->name))
		return uroce_fail(EINVAL, UROCE_TENANT_NAME_RULE);
	if (find_tenant(daemon, conf->name) != NULL)
		return uroce_fail(EEXIST, "there is a tenant %s already", conf->name);
	if (conf->device >= daemon->port_count)
		return uroce_fail(ENXIO, UROCE_NO_SUCH_DEVICE, conf->device, daemon->port_count);
	if (conf->weight > UROCE_MAX_WEIGHT)
		return uroce_fail(EINVAL, "a weight is at most %d", UROCE_MAX_WEIGHT);
	return 0;
}

static int
listen_for(struct uroce_tenant *tenant)
{
	const struct uroce_tenant_conf *conf = &tenant->conf;
	const char *daemons = tenant->daemon->tenants_by_index[0]->listener.address.sun_path;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	bool is_named = *conf->socket != '\0';

	if (snprintf(address.sun_path, sizeof(address.sun_path), "%s%s%s",
		     is_named ? conf->socket : daemons, is_named ? "" : ".",
		     is_named ? "" : conf->name) >= (int)sizeof(address.sun_path))
		return uroce_fail(ENAMETOOLONG, "the path of the tenant's socket is too long");
	if (uroce_listener_open(&tenant->listener, &address,
				*conf->group != '\0' ? conf->group : NULL, false) == 0)
		return 0;
	return errno != EADDRINUSE ? errno
				   : uroce_fail(EADDRINUSE,
						"%s is another's socket: a tenant's, or a daemon's "
						"that 'uroce run' has started there",
						address.sun_path);
}

bool
uroce_tenant_name_is_valid(const char *name)
{
	size_t len = 0;

	while (isascii(name[len]) && (isalnum(name[len]) || name[len] == '-' || name[len] == '_'))
		len++;
	/* The daemon has files of its own beside its socket. */
	return len != 0 && len < UROCE_TENANT_NAME_SIZE && name[len] == '\0' &&
	       strcasecmp(name, "lock") != 0 && strcasecmp(name, "files") != 0;
}

int
uroce_tenant_add(struct uroce_daemon *daemon, const struct uroce_tenant_conf *conf)
{
	struct uroce_failure failure;
	struct uroce_tenant *tenant;
	uint32_t index;

	if (check_conf(daemon, conf) != 0 || (index = choose_index(daemon, conf)) == 0 ||
	    (tenant = create(daemon, index, conf)) == NULL)
		return errno;
	uroce_failure_keep(&failure, listen_for(tenant));
	if (failure.error == 0) {
		uroce_failure_keep(&failure, start_serving(tenant));
		if (failure.error != 0)
			uroce_listener_close(&tenant->listener, true);
	}
	if (failure.error != 0) {
		free_tenant(tenant);
		return uroce_failure_raise(&failure);
	}
	for (uint32_t i = 0; i < tenant->device_count; i++)
		start_vf(&tenant->devices[i]);
	return 0;
}

void
uroce_tenant_close(struct uroce_tenant *tenant, bool on_purpose)
{
	if (tenant->is_closed)
		return;
	tenant->is_closed = true;
	uroce_sysfs_close(tenant);
	uroce_listener_close(&tenant->listener, on_purpose);
}

int
uroce_tenant_remove(struct uroce_client *remover, const char *name)
{
	struct uroce_tenant *tenant = find_tenant(remover->daemon, name);

	if (tenant == NULL)
		return uroce_fail(ENOENT, "there is no tenant %s", name);
	uroce_tenant_close(tenant, true);
	remover->removing = tenant;
	return 0;
}

struct flushing {
	struct uroce_gsi *gsi;
	uint32_t device;
};

static void
flush_on_lcore(struct uroce_loop *loop, void *arg)
{
	const struct flushing *flushing = arg;

	uroce_gsi_flush(flushing->gsi, flushing->device, loop->lane);
}

static void
send_control_packets(const struct uroce_tenant *tenant)
{
	for (uint32_t i = 0; i < tenant->device_count; i++)
		if (uroce_gsi_has_output(tenant->gsi, i))
			uroce_lcore_call(tenant->devices[i].port->lcores, flush_on_lcore,
					 &(struct flushing){tenant->gsi, i});
}

static void
finish_removing(struct uroce_tenant *tenant)
{
	struct uroce_daemon *daemon = tenant->daemon;
	struct uroce_client *client;

	for (uint32_t i = 0; i < tenant->device_count; i++)
		stop_vf(&tenant->devices[i]);
	/* Messages for its connection manager may still be among these. */
	uroce_tasks_run(daemon);
	LIST_FOREACH(client, &daemon->clients, link) {
		if (client->removing == tenant) {
			client->removing = NULL;
			uroce_client_reply(client, 0, NULL);
		}
	}
	uroce_tenant_free(tenant);
}

void
uroce_tenant_free(struct uroce_tenant *tenant)
{
	tenant->daemon->tenants_by_index[tenant->index] = NULL;
	LIST_REMOVE(tenant, link);
	free_tenant(tenant);
}

void
uroce_tenants_set_time(struct uroce_daemon *daemon)
{
	struct uroce_tenant *tenant;

	LIST_FOREACH(tenant, &daemon->tenants, link) {
		for (uint32_t i = 0; i < tenant->device_count; i++)
			uroce_gsi_set_mtu(tenant->gsi, i,
					  tenant->devices[i].port->engine->port->mtu);
		uroce_gsi_advance(tenant->gsi, daemon->now_ns);
	}
}

uint64_t
uroce_tenants_advance(struct uroce_daemon *daemon)
{
	struct uroce_tenant *tenant, *next;
	uint64_t until_ns = UROCE_NEVER;

	for (tenant = LIST_FIRST(&daemon->tenants); tenant != NULL; tenant = next) {
		uint64_t sysfs_ns = uroce_sysfs_advance(tenant);
		uint64_t mads_ns = uroce_umad_advance(tenant);
		uint64_t cm_ns = uroce_wheel_deadline(&tenant->gsi->cm.wheel);

		next = LIST_NEXT(tenant, link);
		until_ns = UROCE_MIN(UROCE_MIN(until_ns, mads_ns), UROCE_MIN(sysfs_ns, cm_ns));
		if (tenant->is_closed && uroce_clients_drop(tenant))
			until_ns = 0;
		send_control_packets(tenant);
		if (tenant->is_closed && tenant->index != 0 && tenant->client_count == 0)
			finish_removing(tenant);
	}
	return until_ns;
}
