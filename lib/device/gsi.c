/* SPDX-License-Identifier: BSD-3-Clause */

/* QP 1: joins the connection manager to the lane's packets, and to its programs' commands. */
#include "device/context.h"
#include "wire/parse.h"

struct uroce_gsi {
	struct uroce_cm cm;
	struct uroce_lane *lane;
	uint32_t psn;
};

static int
find_path(const struct uroce_cm *cm, uint32_t gid_index, const union ibv_gid *to,
	  struct uroce_path *path)
{
	struct ibv_ah_attr way = {
		.grh = {.dgid = *to, .sgid_index = gid_index}, .is_global = 1, .port_num = 1};

	return uroce_route_resolve(((const struct uroce_gsi *)cm)->lane->device, &way, path);
}

static void
send_mad(struct uroce_cm *cm, uint32_t gid_index, const union ibv_gid *to,
	 const uint8_t mad[UROCE_MAD_LEN])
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
	struct uroce_path path;

	/* A message that cannot go is as one that is lost. */
	if (find_path(cm, gid_index, to, &path) == 0) {
		uroce_path_set_flow(&path, 0, UROCE_GSI_QPN, UROCE_GSI_QPN);
		uroce_transport_send_letter(&gsi->lane->transport, &path, &hdr, mad);
	}
}

static void
raise_event(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_event event)
{
	struct uroce_device_channel *channel = id->channel;

	uroce_scope_raise(&UROCE_CONTAINER_OF(id->owner, struct uroce_context, connections)->scope,
			  channel->sink, (enum ibv_event_type)event, id->object.id);
}

/* Lane 0's, made on first use and brought up to date. NULL, with a reason. */
static struct uroce_cm *
cm_of(struct uroce_lane *any_lane)
{
	struct uroce_lane *lane = any_lane - any_lane->index;
	const struct uroce_device_conf *conf = &lane->device->conf;
	if (lane->cm == NULL) {
		struct uroce_gsi *gsi = calloc(1, sizeof(*gsi));

		if (gsi == NULL)
			return uroce_fail_null(ENOMEM, "no memory for the connection manager");
		gsi->lane = lane;
		lane->cm = &gsi->cm;
		gsi->cm.send = send_mad;
		gsi->cm.raise = raise_event;
		gsi->cm.guid = uroce_device_guid(lane->device);
		gsi->cm.ids.last_id = conf->random(conf->arg);
		gsi->cm.last_port = conf->random(conf->arg);
	}
	lane->cm->now_ns = lane->transport.now_ns;
	lane->cm->mtu = IBV_MTU_256 + __builtin_ctz(lane->transport.port_mtu / 256);
	return lane->cm;
}

void
uroce_gsi_input(struct uroce_lane *lane, const struct uroce_packet *pkt)
{
	struct uroce_address own = {.vlan = pkt->vlan, .framing = pkt->framing};
	struct uroce_counters *counters = &lane->transport.counters;
	struct uroce_cm_message message;

	if (pkt->hdr.opcode != (UROCE_UD | UROCE_SEND_ONLY) ||
	    pkt->hdr.payload_len != UROCE_MAD_LEN || !uroce_cm_decode(pkt->payload, &message) ||
	    cm_of(lane) == NULL) {
		counters->drop_bad_mad++;
	} else if (pkt->hdr.qkey != UROCE_GSI_QKEY) {
		counters->drop_bad_qkey++;
	} else {
		uroce_packet_gids(pkt, &message.source.gid, &own.gid);
		message.dest.gid = own.gid;
		uroce_cm_input(lane->cm, &message,
			       uroce_route_find_address(lane->device, &own, true));
	}
}

static void
release(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	struct uroce_event_sink *sink = ((struct uroce_device_channel *)id->channel)->sink;
	struct uroce_cm_id *request;

	if (id->object.users != 0)
		UROCE_TABLE_FOREACH(request, &cm->ids)
			if (request->info.listener == id->object.id)
				sink->purge(sink, request->object.id, NULL);
	sink->purge(sink, id->object.id, NULL);
	uroce_cm_release(cm, id);
}

void
uroce_gsi_release_channel(struct uroce_context *context, const struct uroce_device_channel *channel)
{
	struct uroce_cm *cm = channel->had_connections ? cm_of(context->lane) : NULL;
	struct uroce_cm_id *id;

	if (cm != NULL && context->connections.ids != 0)
		UROCE_TABLE_FOREACH(id, &cm->ids)
			if (id->owner != NULL && id->channel == channel)
				uroce_cm_release(cm, id);
}

/* Unread events follow their id, and so do a listener's unclaimed requests. */
static void
migrate(struct uroce_cm *cm, struct uroce_cm_id *id, struct uroce_device_channel *to)
{
	struct uroce_event_sink *from = ((struct uroce_device_channel *)id->channel)->sink;
	struct uroce_cm_id *request;

	from->purge(from, id->object.id, to->sink);
	id->channel = to;
	if (id->object.users == 0)
		return;
	UROCE_TABLE_FOREACH(request, &cm->ids) {
		if (request->info.listener == id->object.id) {
			from->purge(from, request->object.id, to->sink);
			request->channel = to;
		}
	}
}

static int
act(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_command *command)
{
	struct uroce_path path;
	int error;

	switch (command->cm.action) {
	case UROCE_CM_DO_BIND:
		return uroce_cm_bind(cm, id, &command->cm.info.local, command->cm.value);
	case UROCE_CM_DO_LISTEN:
		return uroce_cm_listen(cm, id, command->cm.value);
	case UROCE_CM_DO_CONNECT:
		/* So that the first message is not lost for want of a neighbour. */
		error = find_path(cm, command->cm.info.gid_index, &command->cm.info.remote.gid,
				  &path);
		return error != 0 ? error : uroce_cm_connect(cm, id, &command->cm.info);
	case UROCE_CM_DO_ACCEPT:
		return uroce_cm_accept(cm, id, &command->cm.info.offer);
	case UROCE_CM_DO_REJECT:
		return uroce_cm_reject(cm, id, &command->cm.info.offer);
	case UROCE_CM_DO_ESTABLISH:
		return uroce_cm_establish(cm, id);
	case UROCE_CM_DO_DISCONNECT:
		return uroce_cm_disconnect(cm, id);
	case UROCE_CM_DO_RAISE:
		raise_event(cm, id, command->cm.value);
		return 0;
	default:
		return uroce_fail(EINVAL, "action %u is unknown", command->cm.action);
	}
}

int
uroce_cmd_cm(struct uroce_context *context, const struct uroce_command *command,
	     struct uroce_reply *reply)
{
	uint32_t action = command->cm.action;
	struct uroce_cm *cm =
		context->lane->index == 0 || context->arenas.host->holds_first_lane
			? cm_of(context->lane)
			: uroce_fail_null(EOPNOTSUPP, "only contexts on the engine's first lcore "
						      "can connect by address");
	struct uroce_device_channel *channel = NULL;
	struct uroce_cm_id *id;
	int error = 0;

	if (cm == NULL || ((action == UROCE_CM_DO_CREATE || action == UROCE_CM_DO_MIGRATE) &&
			   (channel = uroce_object_find(context, UROCE_KIND_CHANNEL,
							command->cm.channel)) == NULL))
		return errno;
	if (channel != NULL)
		channel->had_connections = true;
	if (action == UROCE_CM_DO_CREATE) {
		id = uroce_cm_create(cm, &context->connections, channel, command->cm.value);
		reply->handle = id != NULL ? id->object.id : 0;
		return id != NULL ? 0 : ENOMEM;
	}
	id = uroce_table_find(&cm->ids, command->handle);
	if (id == NULL || id->owner != &context->connections)
		return uroce_fail(EINVAL, "this context has no connection %#x", command->handle);
	if (action == UROCE_CM_DO_DESTROY) {
		release(cm, id);
		return 0;
	}
	if (action == UROCE_CM_DO_MIGRATE)
		migrate(cm, id, channel);
	else if (action != UROCE_CM_DO_CLAIM)
		error = act(cm, id, command);
	reply->cm = id->info;
	if (action == UROCE_CM_DO_CLAIM)
		uroce_cm_claim(cm, id);
	return error;
}
