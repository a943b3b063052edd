/* SPDX-License-Identifier: BSD-3-Clause */

/* Between the lanes and the subnet. This runs on the port's lcore, unless a comment says otherwise.
 */
#include "daemon/subnet.h"

#include "device/context.h"
#include "loop/clock.h"

#define HOST_QUEUE_BYTES (64 * 1024)
#define SENT_AT_ONCE (4 * UROCE_BURST)

struct mad_task {
	struct uroce_task task;
	struct uroce_daemon_subnet *subnet;
	uint32_t host;
	struct uroce_mad mad;
};

static struct uroce_daemon_subnet *
owner_of(struct uroce_management *management)
{
	return UROCE_CONTAINER_OF(management, struct uroce_daemon_subnet, management);
}

static struct uroce_subnet_port *
port_of(const struct uroce_daemon_subnet *subnet, unsigned int host)
{
	return uroce_node_end_port(&subnet->management.subnet.hosts[host]);
}

static bool
is_perfect(const struct uroce_subnet_route *route)
{
	for (unsigned int i = 0; i < route->count; i++)
		if (!uroce_lab_link_is_perfect(&route->ports[i]->cable) ||
		    memchr(route->ports[i]->ib.vl_of_sl, UROCE_MANAGEMENT_VL,
			   UROCE_SERVICE_LEVELS) != NULL)
			return false;
	return true;
}

/* On the control thread. */
static void
follow_change(struct uroce_daemon *daemon, struct uroce_task *task)
{
	struct uroce_daemon_subnet *subnet =
		UROCE_CONTAINER_OF(task, struct uroce_daemon_subnet, change_task);

	subnet->is_change_posted = false;
	if (!daemon->stopping)
		uroce_daemon_subnet_follow(subnet);
}

static void
tell_lanes(struct uroce_daemon_subnet *subnet)
{
	const struct uroce_subnet *model = &subnet->management.subnet;
	struct uroce_device_page *page = subnet->port->lanes->page;
	struct uroce_subnet_route route;

	for (unsigned int from = 0; from < model->host_count; from++) {
		uint64_t switched = 0;

		for (unsigned int to = 0; to < model->host_count; to++)
			if (!uroce_subnet_trace(model, from, to, &route) || !is_perfect(&route) ||
			    uroce_lab_switch_is_needed(subnet->pairs, from, to))
				switched |= UINT64_C(1) << to;
		page->directory.switched[from] = switched;
		page->directory.lids[from] = port_of(subnet, from)->ib.lid;
		page->settings.ib_ports[from] = port_of(subnet, from)->ib;
	}
}

static void
publish(struct uroce_management *management)
{
	struct uroce_daemon_subnet *subnet = owner_of(management);

	tell_lanes(subnet);
	uroce_lanes_publish_now(subnet->port->lanes);
	if (!atomic_exchange(&subnet->is_change_posted, true)) {
		subnet->change_task = (struct uroce_task){NULL, follow_change};
		uroce_tasks_post(subnet->port->daemon, &subnet->change_task);
	}
}

/* Returns what `now` has gained since it was last settled. */
static uint64_t
gain(uint64_t *settled, uint64_t now)
{
	uint64_t before = *settled;

	*settled = now;
	return now - before;
}

void
uroce_subnet_settle_lane(struct uroce_daemon_port *port, struct uroce_program_lane *lane)
{
	const struct uroce_subnet *model = &port->subnet->management.subnet;
	unsigned int from = lane->client->tenant->index;
	const struct uroce_counters *dropped = &lane->page->counters;
	uint64_t *counters = port_of(port->subnet, from)->counters;
	uint64_t bad_pkeys = gain(&lane->settled.bad_pkeys, dropped->drop_bad_pkey);
	struct uroce_subnet_route route;

	for (unsigned int to = 0; to < model->host_count; to++) {
		uint64_t packets =
			gain(&lane->settled.sent_to[to].packets, lane->page->sent_to[to].packets);
		uint64_t bytes =
			gain(&lane->settled.sent_to[to].bytes, lane->page->sent_to[to].bytes);

		if ((packets | bytes) != 0 && uroce_subnet_trace(model, from, to, &route))
			for (unsigned int i = 0; i < route.count; i++)
				uroce_subnet_count(route.ports[i], packets, bytes);
	}
	counters[UROCE_PKEY_VIOLATIONS] += bad_pkeys;
	counters[UROCE_RCV_CONSTRAINT_ERRORS] += bad_pkeys;
	counters[UROCE_QKEY_VIOLATIONS] += gain(&lane->settled.bad_qkeys, dropped->drop_bad_qkey);
	counters[UROCE_RCV_ERRORS] +=
		gain(&lane->settled.errors, dropped->drop_bad_vcrc + dropped->rx_icrc_encapsulated +
						    dropped->drop_bad_length);
}

static void
settle(struct uroce_management *management)
{
	struct uroce_daemon_port *port = owner_of(management)->port;
	struct uroce_program_lane *lane;

	LIST_FOREACH(lane, &port->lanes->captured, captured_link)
		uroce_subnet_settle_lane(port, lane);
}

static void
capture(struct uroce_management *management, const struct uroce_frame *frame)
{
	struct uroce_loop *loop = owner_of(management)->port->lcores->loop;
	const struct uroce_capture *ring = loop->captures[UROCE_CAPTURE_RING];

	if (!loop->capturing)
		return;
	loop->capture_relayed(loop);
	uroce_loop_capture_relayed(
		loop, frame,
		&(struct uroce_relayed){
			uroce_system_ns(CLOCK_REALTIME), 0,
			ring != NULL && uroce_capture_filter_passes(uroce_capture_ring_filter(ring),
								    loop->lane, frame, true)});
}

/* On the control thread. */
static void
give_mad_to_host(struct uroce_daemon *daemon, struct uroce_task *task)
{
	struct mad_task *mad = (struct mad_task *)task;

	if (!daemon->stopping)
		uroce_umad_input(mad->subnet, mad->host, &mad->mad);
	daemon->mads_waiting--;
	free(mad);
}

static void
receive_mad(struct uroce_management *management, uint32_t host, const struct uroce_mad *mad)
{
	struct uroce_daemon_subnet *subnet = owner_of(management);
	struct uroce_daemon *daemon = subnet->port->daemon;
	struct mad_task *task =
		daemon->mads_waiting < UROCE_MAX_MADS_WAITING ? malloc(sizeof(*task)) : NULL;

	if (task == NULL) {
		management->subnet.counters->drop_no_buffer++;
		return;
	}
	*task = (struct mad_task){{NULL, give_mad_to_host}, subnet, host, *mad};
	daemon->mads_waiting++;
	uroce_tasks_post(daemon, &task->task);
}

static void
arrive(struct uroce_subnet_port *port, uint32_t from, const struct uroce_frame *frame)
{
	struct uroce_subnet *model = port->node->subnet;
	unsigned int to = port->node->index;

	if (uroce_node_is_switch(port->node))
		uroce_management_input(port, frame);
	else
		uroce_lab_switch_put(
			owner_of(UROCE_CONTAINER_OF(model, struct uroce_management, subnet))->pairs,
			frame, from != UROCE_NO_HOST ? from : to, to, model->now_ns);
}

/* To each lane of the host that is in some group, except the one that has sent the packet. */
static void
deliver_to_groups(struct uroce_daemon_subnet *subnet, unsigned int host,
		  const struct uroce_frame *frame)
{
	struct uroce_shm_wire *wire = &subnet->port->lanes->wire;
	const struct uroce_shm_directory *directory = wire->directory;
	const uint8_t *source = uroce_lrh_bth(frame) + UROCE_BTH_LEN + sizeof(uint32_t);

	if (source + sizeof(uint32_t) > frame->data + frame->len)
		return;
	for (unsigned int word = 0; word < UROCE_DIM(directory->multicast); word++) {
		for (uint64_t bits = directory->multicast[word]; bits != 0; bits &= bits - 1) {
			uint16_t id = 64 * word + __builtin_ctzll(bits);

			if (directory->hosts[id] == host &&
			    id != uroce_shm_owner(directory, uroce_get32(source)))
				uroce_shm_send_to(wire, id, frame);
		}
	}
}

static void
deliver(struct uroce_daemon_subnet *subnet, unsigned int host, const struct uroce_frame *frame)
{
	struct uroce_shm_wire *wire = &subnet->port->lanes->wire;
	uint32_t qpn = uroce_get32(uroce_lrh_bth(frame) + UROCE_BTH_QPN) & UROCE_24_BITS;
	uint16_t owner = uroce_shm_owner(wire->directory, qpn);

	if (qpn <= UROCE_GSI_QPN)
		uroce_management_input(port_of(subnet, host), frame);
	else if (qpn == UROCE_MULTICAST_QPN)
		deliver_to_groups(subnet, host, frame);
	else if (owner != UROCE_SHM_DAEMON && wire->directory->hosts[owner] == host)
		uroce_shm_send_to(wire, owner, frame);
	else
		wire->lane->core.counters.drop_no_qp++;
}

/* The source LID says which host a packet is from. The subnet's hosts trust one another. */
static void
admit(struct uroce_daemon_subnet *subnet, const struct uroce_frame *frame)
{
	struct uroce_subnet *model = &subnet->management.subnet;
	unsigned int host = 0;

	if (uroce_lrh_bth(frame) == NULL) {
		model->counters->drop_truncated++;
		return;
	}
	while (host < model->host_count &&
	       !uroce_ib_port_has_lid(&port_of(subnet, host)->ib, uroce_lrh_slid(frame->data)))
		host++;
	/* Only QP 0 may use the management VL, and a program has no QP 0. */
	if (host == model->host_count || uroce_lrh_vl(frame->data) == UROCE_MANAGEMENT_VL) {
		if (host != model->host_count)
			port_of(subnet, host)->counters[UROCE_XMIT_DISCARDS]++;
		model->counters->drop_no_route++;
		return;
	}
	if (uroce_lid_is_multicast(uroce_lrh_dlid(frame->data)))
		deliver_to_groups(subnet, host, frame);
	uroce_subnet_send(&model->hosts[host], frame);
}

/* A host that has no credits takes no more from its programs, and their full rings stop the QPs. */
static uint64_t
find_backed_up_hosts(const struct uroce_daemon_subnet *subnet)
{
	uint64_t hosts = 0;

	for (unsigned int host = 0; host < subnet->management.subnet.host_count; host++)
		hosts |= (uint64_t)(port_of(subnet, host)->queued_bytes > HOST_QUEUE_BYTES) << host;
	return hosts;
}

/* The daemon's own lane has no QPs, so it is never given a packet. */
static bool
poll_link(struct uroce_local_link *link)
{
	struct uroce_daemon_subnet *subnet = (struct uroce_daemon_subnet *)link;
	struct uroce_shm_wire *wire = &subnet->port->lanes->wire;
	uint64_t now_ns = wire->lane->core.now_ns;
	struct uroce_frame frames[UROCE_BURST];
	struct uroce_lab_frame *arrived;

	uroce_subnet_advance(&subnet->management.subnet, now_ns);
	if (uroce_shm_poll(wire)) {
		wire->paused_hosts = find_backed_up_hosts(subnet);
		for (unsigned int i = 0; i < UROCE_BURST; i++)
			frames[i].data = subnet->buffers[i];
		for (unsigned int i = 0, count = uroce_shm_receive(wire, frames, UROCE_BURST);
		     i < count; i++)
			admit(subnet, &frames[i]);
		subnet->port->lcores->worked_ns = now_ns;
		uroce_subnet_advance(&subnet->management.subnet, now_ns);
	}
	uroce_lab_switch_advance(subnet->pairs, now_ns);
	for (unsigned int i = 0;
	     i < SENT_AT_ONCE && (arrived = uroce_lab_switch_take(subnet->pairs)) != NULL; i++) {
		deliver(subnet, arrived->to,
			&(struct uroce_frame){arrived->data, arrived->queued.len});
		free(arrived);
	}
	return false;
}

uint64_t
uroce_daemon_subnet_deadline(const struct uroce_daemon_port *port)
{
	uint64_t subnet_ns = uroce_subnet_deadline(&port->subnet->management.subnet);
	uint64_t pairs_ns = uroce_lab_switch_deadline(port->subnet->pairs);

	return UROCE_MIN(subnet_ns, pairs_ns);
}

/* The rest are for the control thread, which waits while the lcore runs their calls. */

struct call {
	struct uroce_daemon_subnet *subnet;
	uint32_t from, to;
	const struct uroce_mad *mad;
	const struct uroce_lab_link *link;
	bool is_sm;
	int error;
};

static void
copy_ports(struct uroce_loop *loop, void *arg)
{
	struct uroce_daemon_subnet *subnet = arg;
	const struct uroce_daemon_port *port = subnet->port;

	memcpy(subnet->ports, port->lanes->page->settings.ib_ports, sizeof(subnet->ports));
	for (unsigned int host = 0; host < UROCE_MAX_TENANTS; host++)
		if (host == 0 || port->devices[host] != NULL)
			uroce_ib_view_init(host != 0 ? &port->devices[host]->vf->conf.ib
						     : &port->engine->device->conf.ib,
					   subnet->ports, host, port->daemon->conf->lab_hosts != 0);
}

void
uroce_daemon_subnet_follow(struct uroce_daemon_subnet *subnet)
{
	uroce_port_call(subnet->port, copy_ports, subnet);
}

static void
send_mad(struct uroce_loop *loop, void *arg)
{
	const struct call *call = arg;

	uroce_management_send(&call->subnet->management.subnet.hosts[call->from], call->mad);
}

void
uroce_daemon_subnet_send(struct uroce_daemon_subnet *subnet, uint32_t host,
			 const struct uroce_mad *mad)
{
	uroce_port_call(subnet->port, send_mad, &(struct call){subnet, host, .mad = mad});
}

static void
set_is_sm(struct uroce_loop *loop, void *arg)
{
	const struct call *call = arg;

	uroce_management_set_is_sm(&call->subnet->management.subnet.hosts[call->from], call->is_sm);
}

void
uroce_daemon_subnet_set_is_sm(struct uroce_daemon_subnet *subnet, uint32_t host, bool is_sm)
{
	uroce_port_call(subnet->port, set_is_sm, &(struct call){subnet, host, .is_sm = is_sm});
}

/* The port that the link leads away from; or NULL, if it is between two hosts or does not exist. */
static struct uroce_subnet_port *
find_cable(const struct uroce_subnet *model, uint32_t from, uint32_t to)
{
	uint32_t index = from - UROCE_LAB_FIRST_SWITCH;

	if (from >= UROCE_LAB_FIRST_SWITCH)
		return index < model->switch_count && to <= model->switches[index].last_port &&
				       model->switches[index].ports[to].peer != NULL
			       ? &model->switches[index].ports[to]
			       : NULL;
	if (from < model->host_count && to == UROCE_LAB_ANY)
		return uroce_node_end_port(&model->hosts[from]);
	return from == UROCE_LAB_ANY && to < model->host_count
		       ? uroce_node_end_port(&model->hosts[to])->peer
		       : NULL;
}

static void
set_link(struct uroce_loop *loop, void *arg)
{
	struct call *call = arg;
	struct uroce_management *management = &call->subnet->management;
	struct uroce_subnet_port *port = find_cable(&management->subnet, call->from, call->to);

	if (port != NULL)
		uroce_management_set_cable(port, call->link);
	else if (call->from >= management->subnet.host_count ||
		 call->to >= management->subnet.host_count)
		call->error = EINVAL;
	else if (uroce_lab_switch_set_link(call->subnet->pairs, call->from, call->to, call->link))
		publish(management);
	else
		call->error = ENOMEM;
}

int
uroce_daemon_subnet_set_link(struct uroce_daemon_port *port, unsigned int from, unsigned int to,
			     const struct uroce_lab_link *link)
{
	struct call call = {port->subnet, from, to, .link = link};

	uroce_port_call(port, set_link, &call);
	uroce_daemon_subnet_follow(port->subnet);
	return call.error == 0 ? 0
			       : uroce_fail(call.error, "cannot change that link: %s",
					    strerror(call.error));
}

static int
create_model(struct uroce_daemon_subnet *subnet)
{
	static const struct uroce_management_hooks hooks = {receive_mad, capture, settle, publish};
	const struct uroce_daemon_port *port = subnet->port;
	const struct uroce_daemon_conf *conf = port->daemon->conf;
	struct uroce_device_conf device = port->engine->device->conf;
	struct uroce_subnet_conf model = {conf->lab_hosts + 1,
					  UROCE_MAX(conf->switches, 1),
					  {uroce_device_guid(&device)},
					  conf->lab_seed + port->number,
					  &port->lanes->wire.lane->core.counters};

	for (unsigned int host = 1; host < model.hosts; host++) {
		uroce_lab_mac(port->number, host, device.mac);
		model.guids[host] = uroce_device_guid(&device);
	}
	if (uroce_subnet_init(&subnet->management.subnet, &model) != 0)
		return ENOMEM;
	subnet->management.subnet.arrive = arrive;
	subnet->management.number = port->number;
	uroce_management_init(&subnet->management, &hooks, !conf->has_external_sm);
	return 0;
}

/* Before the lcore starts. */
int
uroce_daemon_subnet_open(struct uroce_daemon_port *port)
{
	/* These never mark, since ECN is IP's. */
	static const struct uroce_switch_conf queues;
	struct uroce_daemon_subnet *subnet = calloc(1, sizeof(*subnet));
	struct uroce_lanes *lanes = port->lanes;

	if (subnet == NULL)
		return uroce_fail(ENOMEM, "no memory for a subnet");
	subnet->link.poll = poll_link;
	subnet->port = port;
	subnet->pairs = uroce_lab_switch_create(&queues, port->daemon->conf->lab_seed,
						&lanes->wire.lane->core.counters);
	if (subnet->pairs == NULL || create_model(subnet) != 0) {
		free(subnet->pairs);
		free(subnet);
		return ENOMEM;
	}
	uroce_umad_init(subnet);
	lanes->page->directory.has_switch = true;
	uroce_local_port_attach(port->engine->port, &subnet->link);
	port->subnet = subnet;
	tell_lanes(subnet);
	copy_ports(NULL, subnet);
	return 0;
}

/* Once the lcore has stopped, and the tasks have run. */
void
uroce_daemon_subnet_close(struct uroce_daemon_port *port)
{
	if (port->subnet == NULL)
		return;
	uroce_local_port_attach(port->engine->port, &port->lanes->link);
	uroce_subnet_fini(&port->subnet->management.subnet);
	uroce_lab_switch_destroy(port->subnet->pairs);
	free(port->subnet);
	port->subnet = NULL;
}
