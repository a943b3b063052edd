/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One rail of a lab: a local port with a switch. Engines in programs reach one another directly,
 * unless the directory tells them to come this way. Everything that the daemon sends or receives
 * passes the switch. All that is here runs on the port's lcore, unless a comment says otherwise.
 */
#include "wire/lab.h"
#include "daemon/lanes.h"
#include "drivers/local.h"

#define SENT_AT_ONCE (4 * UROCE_BURST)

struct uroce_lab {
	struct uroce_local_link link;
	struct uroce_daemon_port *port;
	struct uroce_shm_wire *wire;
	struct uroce_lab_switch *network;
	unsigned int host_count; /* with the head */
	uint8_t buffers[UROCE_BURST][UROCE_MAX_FRAME];
};

static bool
wants_multicast(const struct uroce_shm_directory *directory, unsigned int id)
{
	return directory->multicast[id / 64] >> id % 64 & 1;
}

/* A bit for each host that may have a member of some group. */
static uint64_t
hosts_in_groups(const struct uroce_shm_directory *directory)
{
	uint64_t hosts = wants_multicast(directory, UROCE_SHM_DAEMON) ? UINT64_MAX : 0;

	for (unsigned int word = 0; word < UROCE_DIM(directory->multicast); word++)
		for (uint64_t bits = directory->multicast[word]; bits != 0; bits &= bits - 1)
			hosts |= UINT64_C(1) << directory->hosts[64 * word + __builtin_ctzll(bits)];
	return hosts;
}

/* MAC addresses say which hosts a frame is between. The lab's hosts trust one another. */
static void
admit(struct uroce_lab *lab, const struct uroce_frame *frame)
{
	unsigned int from = uroce_lab_host(frame->data[UROCE_ETH_SOURCE + UROCE_MAC_LEN - 1]);
	unsigned int to = uroce_lab_host(frame->data[UROCE_MAC_LEN - 1]);
	uint64_t now_ns = lab->wire->lane->core.now_ns, hosts;
	bool is_multicast = frame->data[0] & 1;

	if (uroce_shm_bth(frame) == NULL || from >= lab->host_count ||
	    (!is_multicast && to >= lab->host_count)) {
		lab->wire->lane->core.counters.drop_wrong_address++;
		return;
	}
	hosts = is_multicast ? hosts_in_groups(lab->wire->directory) : UINT64_C(1) << to;
	for (; hosts != 0 && (to = __builtin_ctzll(hosts)) < lab->host_count; hosts &= hosts - 1)
		uroce_lab_switch_put(lab->network, frame, from, to, now_ns);
}

static void
send_frames(struct uroce_local_link *link, const struct uroce_frame *frames, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		admit((struct uroce_lab *)link, &frames[i]);
}

static bool
poll_link(struct uroce_local_link *link)
{
	struct uroce_lab *lab = (struct uroce_lab *)link;
	uint64_t now_ns = lab->wire->lane->core.now_ns;
	struct uroce_frame frames[UROCE_BURST];
	bool has_received = uroce_shm_poll(lab->wire);

	if (has_received) {
		for (unsigned int i = 0; i < UROCE_BURST; i++)
			frames[i].data = lab->buffers[i];
		send_frames(link, frames, uroce_shm_receive(lab->wire, frames, UROCE_BURST));
		lab->port->lcores->worked_ns = now_ns;
	}
	uroce_lab_switch_advance(lab->network, now_ns);
	return uroce_lab_switch_deadline(lab->network) <= now_ns + 1;
}

/*
 * Gives one host's copy of a multicast frame to its lanes, except to the one that sent it. Returns
 * whether the daemon's own lane must have it too.
 */
static bool
deliver_to_groups(struct uroce_lab *lab, struct uroce_lab_frame *copy, const uint8_t *bth)
{
	const struct uroce_shm_directory *directory = lab->wire->directory;
	const struct uroce_frame frame = {copy->data, copy->queued.len};
	const uint8_t *deth = bth + UROCE_BTH_LEN;
	uint16_t sender = deth + UROCE_DETH_LEN <= frame.data + frame.len
				  ? uroce_shm_owner(directory, uroce_get32(deth + sizeof(uint32_t)))
				  : UROCE_SHM_DAEMON;

	uroce_lab_mac(lab->port->number, copy->to, copy->data);
	for (unsigned int id = UROCE_SHM_DAEMON + 1; id < UROCE_SHM_LANES; id++)
		if (wants_multicast(directory, id) && directory->hosts[id] == copy->to &&
		    id != sender)
			uroce_shm_send_to(lab->wire, id, &frame);
	return wants_multicast(directory, UROCE_SHM_DAEMON) &&
	       (sender != UROCE_SHM_DAEMON || copy->from != copy->to);
}

static unsigned int
receive_frames(struct uroce_local_link *link, struct uroce_frame *own, unsigned int room)
{
	struct uroce_lab *lab = (struct uroce_lab *)link;
	struct uroce_lab_frame *taken[SENT_AT_ONCE];
	struct uroce_frame onward[SENT_AT_ONCE];
	unsigned int count = 0, own_count = 0, onward_count = 0;

	while (own_count < room && count < SENT_AT_ONCE &&
	       (taken[count] = uroce_lab_switch_take(lab->network)) != NULL) {
		struct uroce_lab_frame *arrived = taken[count++];
		const struct uroce_frame frame = {arrived->data, arrived->queued.len};
		const uint8_t *bth = uroce_shm_bth(&frame);
		uint32_t qpn = uroce_get32(bth + UROCE_BTH_QPN) & UROCE_24_BITS;

		if (uroce_shm_owner(lab->wire->directory, qpn) != UROCE_SHM_DAEMON) {
			onward[onward_count++] = frame;
		} else if (qpn != UROCE_MULTICAST_QPN || deliver_to_groups(lab, arrived, bth)) {
			own[own_count].len = frame.len;
			memcpy(own[own_count++].data, frame.data, frame.len);
		}
	}
	if (onward_count != 0)
		uroce_shm_send(lab->wire, onward, onward_count);
	while (count > 0)
		free(taken[--count]);
	return own_count;
}

/* On the control thread, before the lcore starts. */
int
uroce_lab_open(struct uroce_daemon_port *port)
{
	const struct uroce_daemon_conf *conf = port->daemon->conf;
	struct uroce_lab *lab = calloc(1, sizeof(*lab));

	if (lab == NULL)
		return uroce_fail(ENOMEM, "no memory for a switch");
	lab->link = (struct uroce_local_link){poll_link, receive_frames, send_frames};
	lab->port = port;
	lab->wire = &port->lanes->wire;
	lab->host_count = conf->lab_hosts + 1;
	lab->network = uroce_lab_switch_create(&conf->lab_switch, conf->lab_seed + port->number,
					       &lab->wire->lane->core.counters);
	if (lab->network == NULL) {
		free(lab);
		return ENOMEM;
	}
	port->lanes->page->directory.has_switch = true;
	uroce_local_port_attach(port->engine->port, &lab->link);
	port->lab = lab;
	return 0;
}

/* On the control thread, once the lcore has stopped. */
void
uroce_lab_close(struct uroce_daemon_port *port)
{
	if (port->lab == NULL)
		return;
	uroce_local_port_attach(port->engine->port, &port->lanes->link);
	uroce_lab_switch_destroy(port->lab->network);
	free(port->lab);
	port->lab = NULL;
}

uint64_t
uroce_lab_deadline(const struct uroce_daemon_port *port)
{
	return port->lab != NULL ? uroce_lab_switch_deadline(port->lab->network) : UROCE_NEVER;
}

/* The control thread waits meanwhile, so its table of devices can be read. */
void
uroce_lab_publish(struct uroce_daemon_port *port)
{
	const struct uroce_lab *lab = port->lab;
	struct uroce_device_page *page = port->lanes->page;
	uint64_t unplugged = 0, any_switched = 0;

	for (unsigned int from = 0; from < lab->host_count; from++) {
		bool is_unplugged = uroce_lab_switch_is_unplugged(lab->network, from);
		uint64_t switched = 0;

		for (unsigned int to = 0; to < lab->host_count; to++)
			switched |= (uint64_t)uroce_lab_switch_is_needed(lab->network, from, to)
				    << to;
		page->directory.switched[from] = switched;
		any_switched |= switched;
		unplugged |= (uint64_t)is_unplugged << from;
		if (from != UROCE_LAB_HEAD && port->devices[from] != NULL)
			uroce_lane_cut_vf(lab->wire->lane, port->devices[from]->vf, is_unplugged);
	}
	page->settings.unplugged = unplugged;
	lab->wire->lane->transport.lossless = any_switched == 0;
	uroce_lanes_publish_now(port->lanes);
}

void
uroce_lab_set_stage(struct uroce_daemon_port *port, struct uroce_stage *stage)
{
	uroce_lab_switch_set_stage(port->lab->network, stage);
	uroce_lab_publish(port);
}

struct change {
	struct uroce_daemon_port *port;
	unsigned int from, to;
	const struct uroce_lab_link *conf;
	bool is_done;
};

static void
change_link(struct uroce_loop *loop, void *arg)
{
	struct change *change = arg;

	change->is_done = uroce_lab_switch_set_link(change->port->lab->network, change->from,
						    change->to, change->conf);
	uroce_lab_publish(change->port);
}

/* On the control thread. */
int
uroce_lab_set_link(struct uroce_daemon_port *port, unsigned int from, unsigned int to,
		   const struct uroce_lab_link *conf)
{
	struct change change = {port, from, to, conf};

	uroce_port_call(port, change_link, &change);
	return change.is_done ? 0 : uroce_fail(ENOMEM, "no memory for a link");
}
