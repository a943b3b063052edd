/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/gsi.h"

#include "device/context.h"
#include "wire/parse.h"

static int
find_path(const struct uroce_cm *cm, const struct uroce_cm_path *to, struct uroce_path *path)
{
	struct ibv_ah_attr attr = {.grh = {.dgid = to->dest,
					   .sgid_index = to->gid_index,
					   .traffic_class = to->traffic_class},
				   .sl = to->service_level,
				   .is_global = 1,
				   .port_num = 1};

	return uroce_route_resolve(((const struct uroce_gsi *)cm)->devices[to->device].conf, &attr,
				   path);
}

static int
resolve(struct uroce_cm *cm, const struct uroce_cm_path *to)
{
	return find_path(cm, to, &(struct uroce_path){0});
}

/* The ports' GUIDs differ as their hosts' addresses do, in the last byte. */
static void
send_on_subnet(struct uroce_gsi *gsi, const struct uroce_cm_path *to, const struct uroce_path *path,
	       const uint8_t mad[UROCE_MAD_LEN])
{
	const struct uroce_device_conf *conf = gsi->devices[to->device].conf;
	union ibv_gid own = uroce_ib_gid(&conf->ib.port, uroce_device_guid(conf)), peer = own;
	uint8_t copy[UROCE_MAD_LEN];

	if (conf->lab_hosts != 0)
		peer.raw[sizeof(peer) - 1] = to->dest.raw[sizeof(peer) - 1];
	memcpy(copy, mad, sizeof(copy));
	uroce_cm_set_primary_path(copy, uroce_lrh_slid(path->header), uroce_lrh_dlid(path->header),
				  &own, &peer);
	gsi->send_by_lid(gsi->owner, to->device, uroce_lrh_dlid(path->header), to->service_level,
			 copy);
}

static void
send_mad(struct uroce_cm *cm, const struct uroce_cm_path *to, const uint8_t mad[UROCE_MAD_LEN])
{
	struct uroce_gsi *gsi = (struct uroce_gsi *)cm;
	struct uroce_headers hdr = {
		.opcode = UROCE_UD | UROCE_SEND_ONLY,
		.dest_qpn = UROCE_GSI_QPN,
		.psn = gsi->psn++,
		.payload_len = UROCE_MAD_LEN,
		.qkey = UROCE_GSI_QKEY,
		.src_qpn = UROCE_GSI_QPN,
	};
	struct uroce_control_packet *control;
	struct uroce_path path;

	/* A message that cannot be sent is like one that is lost: it will be resent. */
	if (find_path(cm, to, &path) != 0)
		return;
	if (gsi->send_by_lid != NULL) {
		send_on_subnet(gsi, to, &path, mad);
		return;
	}
	uroce_path_set_flow(&path, 0, UROCE_GSI_QPN, UROCE_GSI_QPN);
	control = uroce_control_packet_create(&path, &hdr, mad);
	if (control != NULL)
		STAILQ_INSERT_TAIL(&gsi->devices[to->device].control_packets, control, link);
}

static void
raise_event(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event type)
{
	struct uroce_event_handler *handler =
		&((struct uroce_device_channel *)id->channel)->events.handler;
	struct uroce_event event = {type, id->object.id,
				    type == UROCE_CM_CONNECT_REQUEST ? id->info.listener : 0,
				    id->info.status};

	((struct uroce_gsi *)cm)->lost_events += !handler->post(handler, &event);
}

struct uroce_gsi *
uroce_gsi_create(const struct uroce_device_conf *const *confs, uint32_t count)
{
	const struct uroce_device_conf *conf = confs[0];
	struct uroce_gsi *gsi = calloc(1, sizeof(*gsi));

	if (gsi == NULL)
		return uroce_fail_null(ENOMEM, "no memory for the connection manager");
	gsi->device_count = count;
	for (uint32_t i = 0; i < count; i++) {
		gsi->devices[i].conf = confs[i];
		STAILQ_INIT(&gsi->devices[i].control_packets);
		gsi->cm.guids[i] = uroce_device_guid(confs[i]);
	}
	gsi->cm.send = send_mad;
	gsi->cm.resolve = resolve;
	gsi->cm.raise = raise_event;
	gsi->cm.random = conf->random;
	gsi->cm.random_arg = conf->arg;
	gsi->cm.traffic_class = conf->dscp << 2;
	gsi->cm.service_level = conf->priority;
	gsi->cm.last_port = conf->random(conf->arg);
	return gsi;
}

static struct uroce_control_packet *
take_control_packet(struct uroce_gsi_device *device)
{
	struct uroce_control_packet *control = STAILQ_FIRST(&device->control_packets);

	STAILQ_REMOVE_HEAD(&device->control_packets, link);
	return control;
}

void
uroce_gsi_destroy(struct uroce_gsi *gsi)
{
	if (gsi == NULL)
		return;
	for (uint32_t i = 0; i < gsi->device_count; i++)
		while (!STAILQ_EMPTY(&gsi->devices[i].control_packets))
			free(take_control_packet(&gsi->devices[i]));
	uroce_cm_fini(&gsi->cm);
	free(gsi);
}

unsigned int
uroce_gsi_advance(struct uroce_gsi *gsi, uint64_t now_ns)
{
	gsi->cm.now_ns = now_ns;
	return uroce_cm_expire(&gsi->cm);
}

void
uroce_gsi_flush(struct uroce_gsi *gsi, uint32_t device, struct uroce_lane *lane)
{
	while (!STAILQ_EMPTY(&gsi->devices[device].control_packets))
		uroce_transport_queue_control(&lane->transport,
					      take_control_packet(&gsi->devices[device]));
	lane->core.counters.lost_events += gsi->lost_events;
	gsi->lost_events = 0;
}

unsigned int
uroce_lane_expire_cm(struct uroce_lane *lane)
{
	struct uroce_gsi *gsi = (struct uroce_gsi *)lane->cm;
	unsigned int fired;

	uroce_gsi_set_mtu(gsi, 0, lane->core.port_mtu);
	fired = uroce_gsi_advance(gsi, lane->core.now_ns);
	if (fired != 0)
		uroce_gsi_flush(gsi, 0, lane);
	return fired;
}

/*
 * The lane's own GSI, which is made on first use, with its time brought up to date. NULL, with a
 * reason.
 */
static struct uroce_gsi *
gsi_of_lane(struct uroce_lane *lane)
{
	const struct uroce_device_conf *conf = &lane->device->conf;

	if (lane->index != 0)
		return uroce_fail_null(
			EOPNOTSUPP,
			"only contexts on the engine's first lcore can connect by address");
	if (lane->cm == NULL)
		lane->cm = (struct uroce_cm *)uroce_gsi_create(&conf, 1);
	if (lane->cm != NULL)
		uroce_lane_expire_cm(lane);
	return (struct uroce_gsi *)lane->cm;
}

/* 127.0.0.1 stands for its whole network on the wire. Only the request says which is meant. */
static void
believe_packet(const struct uroce_lane *lane, union ibv_gid *in_message,
	       const union ibv_gid *in_packet)
{
	if (!lane->device->conf.has_all_loopback || !uroce_gid_is_loopback(in_message) ||
	    !uroce_gid_is_loopback(in_packet))
		*in_message = *in_packet;
}

void
uroce_gsi_input(struct uroce_lane *lane, const struct uroce_packet *pkt)
{
	union ibv_gid source;
	struct uroce_address own = {.vlan = pkt->vlan, .framing = pkt->framing};
	struct uroce_counters *counters = &lane->core.counters;
	struct uroce_cm_message message;
	const struct uroce_vf *vf;
	struct uroce_gsi *gsi;
	int index;

	/* Any program's UD QP can send to QP 1, but only the peer's QP 1 speaks for its CM. */
	if (pkt->hdr.opcode != (UROCE_UD | UROCE_SEND_ONLY) || pkt->hdr.src_qpn != UROCE_GSI_QPN ||
	    pkt->hdr.payload_len != UROCE_MAD_LEN || !uroce_cm_decode(pkt->payload, &message)) {
		counters->drop_bad_mad++;
		return;
	}
	if (pkt->hdr.qkey != UROCE_GSI_QKEY) {
		counters->drop_bad_qkey++;
		return;
	}
	uroce_packet_gids(pkt, &source, &own.gid);
	believe_packet(lane, &message.source.gid, &source);
	believe_packet(lane, &message.dest.gid, &own.gid);
	vf = uroce_lane_find_vf(lane, &own);
	index = vf != NULL ? uroce_route_find_address(vf->conf.addresses, vf->conf.address_count,
						      &own, true)
			   : uroce_route_find_address(lane->addresses, lane->address_count, &own,
						      true);
	message.gid_index = index;
	message.device = (vf != NULL ? &vf->conf : &lane->device->conf)->number;
	if (index < 0) {
		counters->drop_wrong_address++;
	} else if (lane->pass_mad != NULL) {
		counters->drop_no_buffer += !lane->pass_mad(lane->pass_mad_arg, vf, &message);
	} else if (vf == NULL && (gsi = gsi_of_lane(lane)) != NULL) {
		uroce_cm_input(&gsi->cm, &message);
		uroce_gsi_flush(gsi, 0, lane);
	} else {
		counters->drop_no_buffer++;
	}
}

/*
 * In a lab the LID says which host has sent it. Elsewhere there is one host, and only a request
 * says which of its addresses are meant.
 */
bool
uroce_gsi_input_by_lid(struct uroce_gsi *gsi, uint32_t device, uint16_t slid,
		       const uint8_t mad[UROCE_MAD_LEN])
{
	const struct uroce_device_conf *conf = gsi->devices[device].conf;
	struct uroce_cm_message message;
	unsigned int host = 0;

	while (host <= conf->lab_hosts && conf->ib.lids[host] != slid)
		host++;
	if (host > conf->lab_hosts || !uroce_cm_decode(mad, &message))
		return false;
	message.device = device;
	if (conf->lab_hosts != 0) {
		message.source.gid = uroce_lab_address(conf->number, host).gid;
		message.dest.gid = conf->addresses[0].gid;
	} else if (uroce_gid_is_unspecified(&message.source.gid)) {
		message.source.gid = conf->addresses[0].gid;
		message.is_from_this_host = true;
	}
	uroce_cm_input(&gsi->cm, &message);
	return true;
}

/* Destroys the context's ids on `channel`, or all of them if that is NULL. */
static void
release_ids(struct uroce_gsi *gsi, struct uroce_context *context,
	    const struct uroce_device_channel *channel)
{
	struct uroce_cm_id *id;

	UROCE_TABLE_FOREACH(id, &gsi->cm.ids)
		if (id->owner == &context->connections &&
		    (channel == NULL || id->channel == channel))
			uroce_cm_release(&gsi->cm, id);
}

/* A listener's backlog moves with it. The program itself moves the events that it has not read. */
static void
migrate(struct uroce_cm *cm, struct uroce_cm_id *id, struct uroce_device_channel *to)
{
	struct uroce_cm_id *request;

	id->channel = to;
	if (id->object.users != 0)
		UROCE_TABLE_FOREACH(request, &cm->ids)
			if (request->info.listener == id->object.id)
				request->channel = to;
}

static int
execute_action(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_command *command)
{
	int error;

	if (command->cm.info.device >= ((struct uroce_gsi *)cm)->device_count)
		return uroce_fail(ENODEV, "there is no device %u", command->cm.info.device);
	switch (command->cm.action) {
	case UROCE_CM_DO_BIND:
		error = uroce_cm_bind(cm, id, &command->cm.info.local, command->cm.value);
		if (error == 0)
			id->info.device = command->cm.info.device;
		return error;
	case UROCE_CM_DO_LISTEN:
		return uroce_cm_listen(cm, id, command->cm.value, &command->cm.info.params);
	case UROCE_CM_DO_RESOLVE:
		return uroce_cm_resolve(cm, id, &command->cm.info, command->cm.value * UROCE_MS);
	case UROCE_CM_DO_CONNECT:
		return uroce_cm_connect(cm, id, &command->cm.info);
	case UROCE_CM_DO_ACCEPT:
		return uroce_cm_accept(cm, id, &command->cm.info.params);
	case UROCE_CM_DO_REJECT:
		return uroce_cm_reject(cm, id, &command->cm.info.params,
				       command->cm.value == UROCE_REJ_VENDOR_OPTION
					       ? UROCE_REJ_VENDOR_OPTION
					       : UROCE_REJ_CONSUMER_DEFINED);
	case UROCE_CM_DO_ESTABLISH:
		return uroce_cm_establish(cm, id);
	case UROCE_CM_DO_DISCONNECT:
		return uroce_cm_disconnect(cm, id);
	case UROCE_CM_DO_RAISE_EVENT:
		raise_event(cm, id, command->cm.value);
		return 0;
	default:
		return uroce_fail(EINVAL, "action %u is unknown", command->cm.action);
	}
}

/* One thread must raise all of a channel's events, so it serves either CQs or connections. */
static struct uroce_device_channel *
find_cm_channel(struct uroce_context *context, uint32_t handle)
{
	struct uroce_device_channel *channel =
		uroce_object_find(context, UROCE_KIND_CHANNEL, handle);

	if (channel != NULL && channel->object.users != 0)
		return uroce_fail_null(EINVAL, "the channel has CQs, and cannot have connections");
	if (channel != NULL)
		channel->has_connections = true;
	return channel;
}

static int
execute_cm(struct uroce_cm *cm, struct uroce_context *context, const struct uroce_command *command,
	   struct uroce_reply *reply)
{
	uint32_t action = command->cm.action;
	struct uroce_device_channel *channel = NULL;
	struct uroce_cm_id *id;
	int error = 0;

	if ((action == UROCE_CM_DO_CREATE || action == UROCE_CM_DO_MIGRATE) &&
	    (channel = find_cm_channel(context, command->cm.channel)) == NULL)
		return EINVAL;
	if (action == UROCE_CM_DO_CREATE) {
		id = uroce_cm_create(cm, &context->connections, channel, command->cm.value);
		reply->handle = id != NULL ? id->object.id : 0;
		return id != NULL ? 0 : ENOMEM;
	}
	id = uroce_table_find(&cm->ids, command->handle);
	if (id == NULL || id->owner != &context->connections)
		return uroce_fail(EINVAL, "this context has no connection %#x", command->handle);
	if (action == UROCE_CM_DO_DESTROY) {
		uroce_cm_release(cm, id);
		return 0;
	}
	if (action == UROCE_CM_DO_MIGRATE)
		migrate(cm, id, channel);
	else if (action != UROCE_CM_DO_QUERY)
		error = execute_action(cm, id, command);
	reply->cm = id->info;
	if (action == UROCE_CM_DO_QUERY)
		uroce_cm_dequeue_request(cm, id);
	return error;
}

/* The channel that the command names, if it is one with connections; or NULL. */
static struct uroce_device_channel *
channel_in(struct uroce_context *context, const struct uroce_command *command)
{
	struct uroce_device_channel *channel = NULL;

	if (command->op == UROCE_CMD_FETCH_EVENTS ||
	    (command->op == UROCE_CMD_DESTROY && command->kind == UROCE_KIND_CHANNEL))
		channel = uroce_table_find(&context->channels, command->handle);
	return channel != NULL && channel->has_connections ? channel : NULL;
}

bool
uroce_gsi_execute(struct uroce_process *process, const struct uroce_command *command,
		  struct uroce_reply *reply)
{
	struct uroce_context *context = process->context;
	struct uroce_device_channel *channel = channel_in(context, command);
	bool is_cm_command = command->op == UROCE_CMD_CM ||
			     (command->op == UROCE_CMD_FETCH_EVENTS && channel != NULL);
	bool releases = (command->op == UROCE_CMD_CLOSE || channel != NULL) &&
			context->connections.ids != 0;
	struct uroce_gsi *gsi;
	int error = 0;

	if (!is_cm_command && !releases)
		return false;
	uroce_reply_begin(reply);
	gsi = process->gsi != NULL ? process->gsi : gsi_of_lane(context->lane);
	if (gsi == NULL)
		error = errno;
	else if (command->op == UROCE_CMD_CM)
		error = execute_cm(&gsi->cm, context, command, reply);
	else if (is_cm_command)
		error = uroce_cmd_fetch_events(context, command, reply);
	else
		release_ids(gsi, context, channel);
	if (gsi != NULL && process->gsi == NULL)
		uroce_gsi_flush(gsi, 0, context->lane);
	uroce_reply_end(reply, error);
	return is_cm_command;
}
