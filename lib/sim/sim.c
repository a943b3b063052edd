/* SPDX-License-Identifier: BSD-3-Clause */

/* Creates and destroys the simulator and its hosts. */
#include <errno.h>
#include <stdlib.h>

#include "host/local.h"
#include "sim/network.h"

struct uroce_sim *
uroce_sim_create(uint64_t seed)
{
	struct uroce_sim *sim = malloc(sizeof(*sim));

	if (sim == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a simulator");
	memset(sim, 0, offsetof(struct uroce_sim, buffers));
	/* The transport takes a time of 0 for "none". */
	sim->now_ns = UROCE_SECOND;
	sim->rng.state = seed;
	sim->topology.leaves = 1;
	return sim;
}

static uint32_t
sim_random(void *arg)
{
	return (uint32_t)uroce_rng_next(&((struct uroce_sim *)arg)->rng);
}

/* An address that no host has is resolved too, so that a test can play the part of its owner. */
static int
sim_resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	    uint8_t mac[UROCE_MAC_LEN])
{
	const struct uroce_sim *sim = arg;
	memcpy(mac, (uint8_t[UROCE_MAC_LEN]){0x02}, UROCE_MAC_LEN);
	for (uint32_t index = 0; index < sim->host_count; index++) {
		const struct uroce_device_conf *conf = &sim->hosts[index]->device->conf;

		for (uint32_t i = 0; i < conf->address_count; i++)
			if (uroce_gid_equal(&conf->addresses[i].gid, dest))
				memcpy(mac, conf->mac, UROCE_MAC_LEN);
	}
	return 0;
}

struct uroce_sim_host *
uroce_sim_add_host(struct uroce_sim *sim, const struct uroce_sim_host_conf *conf)
{
	struct uroce_device_conf device = {
		.mac = {0x02},
		.mtu = conf->mtu != 0 ? conf->mtu : UROCE_MAX_MTU,
		.lanes = UROCE_MAX(conf->lanes, 1),
		.restart_resumed_reads = conf->restart_resumed_reads,
		.qos = conf->qos,
		.random = sim_random,
		.resolve = sim_resolve,
		.arg = sim,
	};
	uint32_t index = sim->host_count;
	struct uroce_sim_host **hosts, *host;

	if (conf->leaf >= sim->topology.leaves)
		return uroce_fail_null(EINVAL, "there is no leaf %u", conf->leaf);
	if (uroce_addresses_parse(conf->addresses, device.addresses, &device.address_count) != 0 ||
	    uroce_tuning_parse(conf->tuning != NULL ? conf->tuning : "", &device.tuning) != 0)
		return NULL;
	if (conf->link.gbps > 0)
		device.tuning.link_mbps = conf->link.gbps * 1000;
	uroce_put32(device.mac + 2, index + 1);
	hosts = reallocarray(sim->hosts, index + 1, sizeof(struct uroce_sim_host *));
	if (hosts != NULL)
		sim->hosts = hosts;
	host = hosts != NULL ? malloc(sizeof(*host)) : NULL;
	if (host == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a host");
	*host = (struct uroce_sim_host){
		.sim = sim,
		.device = uroce_device_create(&device),
		.conf = *conf,
		.scheduled_ns = UROCE_NEVER,
	};
	if (host->device == NULL ||
	    uroce_sim_add_port(sim, conf->leaf, &host->port, &host->conf.link) != 0) {
		if (host->device != NULL)
			uroce_device_destroy(host->device);
		free(host);
		return NULL;
	}
	for (uint32_t i = 0; i < device.lanes; i++)
		uroce_lane_set_link(&host->device->lanes[i], true, device.mtu);
	STAILQ_INIT(&host->arrived);
	host->conf.burst = conf->burst != 0 ? UROCE_MIN(conf->burst, UROCE_BURST) : UROCE_BURST;
	hosts[sim->host_count++] = host->port.host = host;
	return host;
}

static void
run_command(void *owner, struct uroce_process *process, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	struct uroce_lane *lane = owner;

	lane->core.now_ns = uroce_sim_now(lane->device->conf.arg);
	uroce_lane_execute(lane, process, command, reply);
}

struct ibv_context *
uroce_sim_open(struct uroce_sim_host *host, uint32_t lane, struct uroce_mem *mem)
{
	if (lane >= host->device->conf.lanes)
		return uroce_fail_null(EINVAL, "the host has no lane %u", lane);
	return uroce_local_open(run_command, NULL, &host->device->lanes[lane], mem);
}

void
uroce_sim_destroy(struct uroce_sim *sim)
{
	uroce_sim_subnet_free(sim);
	uroce_network_free(sim);
	for (uint32_t index = 0; index < sim->host_count; index++) {
		uroce_device_destroy(sim->hosts[index]->device);
		free(sim->hosts[index]);
	}
	for (uint32_t index = 0; index < uroce_sim_switch_count(sim); index++)
		free(sim->switches[index].ports);
	free(sim->trunks);
	free(sim->hosts);
	free(sim);
}

struct uroce_sim_link *
uroce_sim_link(struct uroce_sim_host *host)
{
	return &host->conf.link;
}

void
uroce_sim_set_tap(struct uroce_sim *sim, uroce_sim_tap_fn *tap, void *arg)
{
	sim->tap = tap;
	sim->tap_arg = arg;
}

uint64_t
uroce_sim_now(const struct uroce_sim *sim)
{
	return sim->now_ns;
}

struct uroce_sim_totals
uroce_sim_totals(struct uroce_sim_host *host)
{
	host->totals.queued = uroce_switch_depth(&host->port.queues);
	return host->totals;
}
