/* SPDX-License-Identifier: BSD-3-Clause */

/* Hosts, and the clock. */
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
	STAILQ_INIT(&sim->hosts);
	return sim;
}

static uint32_t
sim_random(void *arg)
{
	return (uint32_t)uroce_rng_next(&((struct uroce_sim *)arg)->rng);
}

/* An address that no host has resolves all the same, so that a test can stand in for its owner. */
static int
sim_resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	    uint8_t mac[UROCE_MAC_LEN])
{
	const struct uroce_sim *sim = arg;
	const struct uroce_sim_host *host;

	memcpy(mac, (uint8_t[UROCE_MAC_LEN]){0x02}, UROCE_MAC_LEN);
	STAILQ_FOREACH(host, &sim->hosts, next)
		for (uint32_t i = 0; i < host->device->conf.address_count; i++)
			if (uroce_gid_equal(&host->device->conf.addresses[i].gid, dest))
				memcpy(mac, host->device->conf.mac, UROCE_MAC_LEN);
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
		.random = sim_random,
		.resolve = sim_resolve,
		.arg = sim,
	};
	struct uroce_sim_host *host;

	if (uroce_addresses_parse(conf->addresses, device.addresses, &device.address_count) != 0)
		return NULL;
	uroce_put32(device.mac + 2, ++sim->host_count);
	host = malloc(sizeof(*host));
	if (host == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a host");
	*host = (struct uroce_sim_host){
		.sim = sim,
		.device = uroce_device_create(&device),
		.link = conf->link,
		.pass_ns = conf->pass_ns,
		.ragged = conf->ragged,
	};
	if (host->device == NULL) {
		free(host);
		return NULL;
	}
	for (uint32_t i = 0; i < device.lanes; i++)
		uroce_lane_set_link(&host->device->lanes[i], true, device.mtu);
	STAILQ_INIT(&host->arrived);
	STAILQ_INSERT_TAIL(&sim->hosts, host, next);
	return host;
}

static void
run_command(void *lane, struct uroce_host *host, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	uroce_lane_execute(lane, host, command, reply);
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
	struct uroce_sim_host *host;
	struct uroce_sim_frame *frame;

	while ((host = STAILQ_FIRST(&sim->hosts)) != NULL) {
		while ((frame = STAILQ_FIRST(&host->arrived)) != NULL) {
			STAILQ_REMOVE_HEAD(&host->arrived, link);
			free(frame);
		}
		STAILQ_REMOVE_HEAD(&sim->hosts, next);
		uroce_device_destroy(host->device);
		free(host);
	}
	uroce_network_free(sim);
	free(sim);
}

struct uroce_sim_link *
uroce_sim_link(struct uroce_sim_host *host)
{
	return &host->link;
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

static unsigned int
burst_length(struct uroce_sim_host *host)
{
	return host->ragged ? 1 + uroce_rng_below(&host->sim->rng, UROCE_BURST) : UROCE_BURST;
}

static void
receive(struct uroce_sim_host *host)
{
	struct uroce_sim_frame *burst[UROCE_BURST];
	unsigned int count = 0;

	for (unsigned int limit = burst_length(host);
	     count < limit && !STAILQ_EMPTY(&host->arrived); count++) {
		burst[count] = STAILQ_FIRST(&host->arrived);
		STAILQ_REMOVE_HEAD(&host->arrived, link);
	}
	for (uint32_t lane = 0; lane < host->device->conf.lanes; lane++) {
		struct uroce_frame frames[UROCE_BURST];
		unsigned int own = 0;

		for (unsigned int i = 0; i < count; i++) {
			uint32_t owner;

			frames[own] = (struct uroce_frame){burst[i]->data, burst[i]->len, 0};
			owner = uroce_device_steer(host->device, &frames[own]);
			own += owner == lane || owner == UROCE_STEER_ALL ||
			       (owner == UROCE_STEER_ANY && lane == 0);
		}
		if (own != 0)
			uroce_lane_receive(&host->device->lanes[lane], frames, own);
	}
	while (count > 0)
		free(burst[--count]);
}

static void
transmit(struct uroce_sim_host *host, struct uroce_lane *lane)
{
	struct uroce_frame frames[UROCE_BURST];
	unsigned int count;

	for (unsigned int i = 0; i < UROCE_BURST; i++)
		frames[i].data = host->sim->buffers[i];
	count = uroce_lane_transmit(lane, frames, burst_length(host));
	for (unsigned int i = 0; i < count; i++)
		if (frames[i].len != 0)
			uroce_network_send(host, &frames[i]);
}

/* Brings the host's lanes up to now, and returns when it next has a pass to make. */
static uint64_t
next_pass(struct uroce_sim_host *host)
{
	uint64_t pass_ns = STAILQ_EMPTY(&host->arrived) ? UROCE_NEVER : 0;

	for (uint32_t i = 0; i < host->device->conf.lanes; i++) {
		struct uroce_lane *lane = &host->device->lanes[i];

		uroce_lane_advance(lane, host->sim->now_ns);
		pass_ns = UROCE_MIN(pass_ns, uroce_lane_has_output(lane)
						     ? UROCE_MIN(host->uplink_free_ns,
								 uroce_lane_deadline(lane))
						     : uroce_lane_deadline(lane));
	}
	return UROCE_MAX(UROCE_MAX(pass_ns, host->next_pass_ns), host->sim->now_ns);
}

static void
make_pass(struct uroce_sim_host *host)
{
	uint32_t lanes = host->device->conf.lanes;

	if (!STAILQ_EMPTY(&host->arrived))
		receive(host);
	for (uint32_t i = 0; i < lanes; i++)
		uroce_lane_expire(&host->device->lanes[i]);
	if (host->uplink_free_ns <= host->sim->now_ns)
		for (uint32_t i = 0; i < lanes; i++)
			if (uroce_lane_has_output(&host->device->lanes[i]))
				transmit(host, &host->device->lanes[i]);
	host->next_pass_ns = host->sim->now_ns + host->pass_ns;
}

bool
uroce_sim_step(struct uroce_sim *sim, uint64_t until_ns)
{
	uint64_t next_ns = uroce_network_next_arrival(sim);
	struct uroce_sim_host *host;

	STAILQ_FOREACH(host, &sim->hosts, next) {
		uint64_t pass_ns = next_pass(host);

		next_ns = UROCE_MIN(next_ns, pass_ns);
	}
	if (next_ns == UROCE_NEVER || next_ns > until_ns) {
		if (until_ns != UROCE_NEVER)
			sim->now_ns = UROCE_MAX(sim->now_ns, until_ns);
		return false;
	}
	sim->now_ns = next_ns;
	uroce_network_deliver(sim);
	STAILQ_FOREACH(host, &sim->hosts, next)
		if (next_pass(host) == sim->now_ns)
			make_pass(host);
	return true;
}

void
uroce_sim_run(struct uroce_sim *sim, uint64_t duration_ns)
{
	uint64_t until_ns = sim->now_ns + duration_ns;

	while (uroce_sim_step(sim, until_ns))
		;
}
