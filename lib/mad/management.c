/* SPDX-License-Identifier: BSD-3-Clause */

/* MADs between packets and agents: directed routes, dispatch by class, and traps. */
#include <stdio.h>

#include "mad/management_pvt.h"
#include "wire/build.h"
#include "wire/parse.h"

/* Offsets in a MAD with a directed route. */
enum {
	HOP_POINTER = 6,
	HOP_COUNT = 7,
	ROUTE_SLID = 32,
	ROUTE_DLID = 34,
	INITIAL_PATH = 128,
	RETURN_PATH = 192,
};
#define MAX_HOPS 63

#define NOTICE 0x02
#define SM_INFO 0x20
#define TRAP_LINK_CHANGED 128
#define TRAP_CAPABILITIES_CHANGED 144

#define CAPABILITIES \
	(IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP | \
	 IBV_PORT_EXTENDED_SPEEDS_SUP)
#define HOST_CAPABILITIES (CAPABILITIES | IBV_PORT_CM_SUP | IBV_PORT_CAP_MASK_NOTICE_SUP)

#define CALL_HOOK(management, name, ...) \
	((management)->hooks->name != NULL ? (management)->hooks->name(management, ##__VA_ARGS__) \
					   : (void)0)

static void dispatch(struct uroce_subnet_port *in, struct uroce_mad *mad);

void
uroce_describe_node(char text[UROCE_ATTRIBUTE_LEN], bool is_switch, unsigned int index,
		    unsigned int number)
{
	if (is_switch)
		snprintf(text, UROCE_ATTRIBUTE_LEN, "s%u", index + 1);
	else if (index == UROCE_LAB_HEAD)
		snprintf(text, UROCE_ATTRIBUTE_LEN, "head uroce%u", number);
	else
		snprintf(text, UROCE_ATTRIBUTE_LEN, "h%u uroce%u", index, number);
}

/* `frame` has room for UROCE_MAX_FRAME bytes. */
static void
build(struct uroce_subnet_node *node, const struct uroce_mad *mad, struct uroce_frame *frame)
{
	const struct uroce_ib_port *port = &uroce_node_end_port(node)->ib;
	const struct uroce_mad_address *to = &mad->address;
	bool is_smp = uroce_class_is_subnet(mad->bytes[UROCE_MAD_CLASS]);
	bool is_directed = mad->bytes[UROCE_MAD_CLASS] == UROCE_CLASS_DIRECTED;
	uint8_t sl = to->sl % UROCE_SERVICE_LEVELS;
	const struct uroce_headers hdr = {
		.opcode = UROCE_UD | UROCE_SEND_ONLY,
		.dest_qpn = is_smp ? UROCE_SMI_QPN : to->qpn,
		.psn = management_of(node)->psn++,
		.payload_len = UROCE_MAD_LEN,
		.qkey = is_smp			   ? 0
			: to->qpn == UROCE_GSI_QPN ? UROCE_GSI_QKEY
						   : to->qkey,
		.src_qpn = is_smp ? UROCE_SMI_QPN : UROCE_GSI_QPN,
	};
	struct uroce_path path;

	uroce_path_init_infiniband(
		&path,
		&(struct uroce_path_conf){.source.framing = UROCE_FRAMING_LRH, .priority = sl},
		is_directed ? UROCE_PERMISSIVE_LID : port->lid,
		is_directed ? UROCE_PERMISSIVE_LID : to->lid,
		is_smp ? UROCE_MANAGEMENT_VL : port->vl_of_sl[sl]);
	if (!is_smp)
		uroce_path_set_pkey(&path, port->pkeys[to->pkey_index % UROCE_PKEYS]);
	memcpy(uroce_build(frame, &path, &hdr), mad->bytes, UROCE_MAD_LEN);
	uroce_icrc_generate(frame, 0, UROCE_FRAMING_LRH);
	uroce_vcrc_append(frame);
}

/* `out` is NULL to send by LID. */
static void
transmit(struct uroce_subnet_node *node, struct uroce_subnet_port *out, const struct uroce_mad *mad,
	 bool is_new)
{
	uint8_t buffer[UROCE_MAX_FRAME];
	struct uroce_frame frame = {buffer};

	build(node, mad, &frame);
	if (is_new)
		CALL_HOOK(management_of(node), capture, &frame);
	if (out != NULL)
		uroce_subnet_send_by(out, &frame);
	else
		uroce_subnet_send(node, &frame);
}

/*
 * Takes a MAD one step along its directed route. `in` is NULL at the node that sends it. Returns
 * the next port's number, which is 0 if it has arrived; or -1 if it is malformed.
 */
static int
follow_route(uint8_t *mad, const struct uroce_subnet_port *in)
{
	uint8_t count = mad[HOP_COUNT], *pointer = &mad[HOP_POINTER];
	int next;

	if (count > MAX_HOPS || uroce_get16(mad + ROUTE_SLID) != UROCE_PERMISSIVE_LID ||
	    uroce_get16(mad + ROUTE_DLID) != UROCE_PERMISSIVE_LID)
		return -1;
	if (uroce_get16(mad + UROCE_MAD_STATUS) & UROCE_MAD_RETURNING) {
		if (in == NULL ? *pointer != count + 1 : *pointer == 0 || *pointer > count)
			return -1;
		if (--*pointer == 0)
			return 0;
		next = mad[RETURN_PATH + *pointer];
	} else {
		if (in == NULL ? *pointer != 0 : *pointer == 0 || *pointer > count)
			return -1;
		if (in != NULL)
			mad[RETURN_PATH + *pointer] = in->number;
		if (++*pointer > count)
			return 0;
		next = mad[INITIAL_PATH + *pointer];
	}
	return next != 0 && (in == NULL || uroce_node_is_switch(in->node)) ? next : -1;
}

/* NOLINTBEGIN(misc-no-recursion): a request to the node itself leads only to its response */

static void
route_directed(struct uroce_subnet_node *node, struct uroce_subnet_port *in, struct uroce_mad *mad)
{
	int next = follow_route(mad->bytes, in);

	mad->address.lid = UROCE_PERMISSIVE_LID;
	if (next == 0)
		dispatch(in != NULL ? in : uroce_node_end_port(node), mad);
	else if (next > 0 && next <= node->last_port)
		transmit(node, &node->ports[next], mad, in == NULL);
	else
		node->subnet->counters->drop_bad_mad++;
}

void
uroce_management_send(struct uroce_subnet_node *node, const struct uroce_mad *mad)
{
	struct uroce_mad copy = *mad;

	if (mad->bytes[UROCE_MAD_CLASS] == UROCE_CLASS_DIRECTED)
		route_directed(node, NULL, &copy);
	else
		transmit(node, NULL, mad, true);
}

/* It is sent once. A manager that misses it finds the change at its next sweep. */
static void
send_trap(struct uroce_subnet_node *node, uint16_t number)
{
	const struct uroce_ib_port *port = &uroce_node_end_port(node)->ib;
	struct uroce_mad mad = {{.lid = port->sm_lid},
				{1, UROCE_CLASS_SUBNET, 1, UROCE_METHOD_TRAP}};
	uint8_t *notice = mad.bytes + UROCE_MAD_DATA;
	bool is_urgent = number == TRAP_LINK_CHANGED;

	if (port->lid == 0 || port->sm_lid == 0 || management_of(node)->has_own_manager)
		return;
	uroce_put64(mad.bytes + UROCE_MAD_TRANSACTION, ++management_of(node)->last_trap);
	uroce_put16(mad.bytes + UROCE_MAD_ATTRIBUTE, NOTICE);
	notice[0] = is_urgent ? 0x81 : 0x84; /* generic, and urgent or informational */
	notice[3] = uroce_node_is_switch(node) ? IBV_NODE_SWITCH : IBV_NODE_CA;
	uroce_put16(notice + 4, number);
	uroce_put16(notice + 6, port->lid);
	uroce_put16(notice + (is_urgent ? 10 : 12), port->lid);
	uroce_put32(notice + 16, is_urgent ? 0 : port->capabilities);
	uroce_management_send(node, &mad);
}

static void
train(struct uroce_subnet_port *port)
{
	uroce_subnet_train(port);
	if (management_of(port->node)->has_own_manager)
		uroce_manager_sweep(port->node->subnet);
	if (uroce_node_is_switch(port->node))
		send_trap(port->node, TRAP_LINK_CHANGED);
	if (uroce_node_is_switch(port->peer->node))
		send_trap(port->peer->node, TRAP_LINK_CHANGED);
}

static void
serve(struct uroce_subnet_port *in, struct uroce_mad *mad)
{
	struct uroce_management *management = management_of(in->node);
	uint8_t *bytes = mad->bytes, class = bytes[UROCE_MAD_CLASS];
	struct mad_request request = {in, uroce_get16(bytes + UROCE_MAD_ATTRIBUTE),
				      uroce_get32(bytes + UROCE_MAD_MODIFIER),
				      bytes[UROCE_MAD_METHOD] == UROCE_METHOD_SET,
				      bytes + UROCE_MAD_DATA};
	uint16_t status;

	CALL_HOOK(management, settle);
	if (bytes[UROCE_MAD_BASE_VERSION] != 1 || bytes[UROCE_MAD_CLASS_VERSION] != 1)
		status = UROCE_MAD_BAD_VERSION;
	else if (!uroce_mad_wants_response(bytes))
		status = UROCE_MAD_BAD_METHOD;
	else if (uroce_class_is_subnet(class))
		status = uroce_sma_serve(&request);
	else
		status = class == UROCE_CLASS_PERFORMANCE ? uroce_pma_serve(&request)
							  : UROCE_MAD_BAD_ATTRIBUTE;
	if (request.to_train != NULL)
		train(request.to_train);
	if (request.is_set && management->has_own_manager)
		uroce_manager_sweep(&management->subnet);
	if (request.is_set)
		CALL_HOOK(management, publish);
	uroce_mad_respond(bytes, status);
	uroce_management_send(in->node, mad);
}

static bool
is_for_agent(const struct uroce_subnet_node *node, const uint8_t *mad)
{
	uint8_t class = mad[UROCE_MAD_CLASS];

	if (uroce_mad_is_response(mad) || mad[UROCE_MAD_METHOD] == UROCE_METHOD_TRAP)
		return false;
	if (uroce_node_is_switch(node))
		return uroce_class_is_subnet(class) || uroce_mad_wants_response(mad);
	return class == UROCE_CLASS_PERFORMANCE ||
	       (uroce_class_is_subnet(class) && uroce_get16(mad + UROCE_MAD_ATTRIBUTE) != SM_INFO);
}

static void
dispatch(struct uroce_subnet_port *in, struct uroce_mad *mad)
{
	struct uroce_management *management = management_of(in->node);

	if (is_for_agent(in->node, mad->bytes))
		serve(in, mad);
	else if (!uroce_node_is_switch(in->node))
		CALL_HOOK(management, receive, in->node->index, mad);
}

/* NOLINTEND(misc-no-recursion) */

/* Subnet management is on QP 0 and its own VL, and nothing else is on either. */
static bool
is_well_formed(const struct uroce_packet *pkt, const uint8_t *lrh)
{
	bool is_smp;

	if (pkt->hdr.opcode != (UROCE_UD | UROCE_SEND_ONLY) ||
	    pkt->hdr.payload_len != UROCE_MAD_LEN)
		return false;
	is_smp = uroce_class_is_subnet(pkt->payload[UROCE_MAD_CLASS]);
	return pkt->hdr.dest_qpn == (is_smp ? UROCE_SMI_QPN : UROCE_GSI_QPN) &&
	       is_smp == (uroce_lrh_vl(lrh) == UROCE_MANAGEMENT_VL) &&
	       /* Any program's UD QP can send to QP 1, but only another QP 1 speaks for a CM. */
	       (pkt->payload[UROCE_MAD_CLASS] != UROCE_CLASS_CONNECTION ||
		pkt->hdr.src_qpn == UROCE_GSI_QPN);
}

/* Sets the index of the P_Key. Returns false, and counts it, if one of the packet's keys is wrong.
 */
static bool
check_keys(struct uroce_subnet_port *own, const struct uroce_packet *pkt,
	   struct uroce_mad_address *from)
{
	struct uroce_counters *counters = own->node->subnet->counters;

	while (from->pkey_index < UROCE_PKEYS &&
	       !uroce_pkeys_match(pkt->pkey, own->ib.pkeys[from->pkey_index]))
		from->pkey_index++;
	if (from->pkey_index == UROCE_PKEYS) {
		own->counters[UROCE_PKEY_VIOLATIONS]++;
		own->counters[UROCE_RCV_CONSTRAINT_ERRORS]++;
		counters->drop_bad_pkey++;
		return false;
	}
	own->counters[UROCE_QKEY_VIOLATIONS] += pkt->hdr.qkey != UROCE_GSI_QKEY;
	counters->drop_bad_qkey += pkt->hdr.qkey != UROCE_GSI_QKEY;
	return pkt->hdr.qkey == UROCE_GSI_QKEY;
}

void
uroce_management_input(struct uroce_subnet_port *in, const struct uroce_frame *frame)
{
	struct uroce_subnet_port *own = uroce_node_end_port(in->node);
	struct uroce_counters *counters = in->node->subnet->counters;
	struct uroce_packet pkt;
	struct uroce_mad mad;

	if (uroce_parse_infiniband(frame->data, frame->len, &pkt) != UROCE_PARSE_OK ||
	    !is_well_formed(&pkt, frame->data)) {
		counters->drop_bad_mad++;
		return;
	}
	if (!uroce_icrc_ok(&pkt)) {
		in->counters[UROCE_RCV_ERRORS]++;
		counters->rx_icrc_encapsulated++;
		return;
	}
	mad.address = (struct uroce_mad_address){pkt.hdr.src_qpn, pkt.hdr.qkey,
						 uroce_lrh_slid(frame->data), .sl = pkt.priority};
	memcpy(mad.bytes, pkt.payload, UROCE_MAD_LEN);
	if (mad.bytes[UROCE_MAD_CLASS] == UROCE_CLASS_DIRECTED)
		route_directed(in->node, in->number != 0 ? in : NULL, &mad);
	else if (!uroce_ib_port_has_lid(&own->ib, uroce_lrh_dlid(frame->data)))
		counters->drop_no_route++;
	else if (pkt.hdr.dest_qpn == UROCE_SMI_QPN || check_keys(own, &pkt, &mad.address))
		dispatch(in, &mad);
}

void
uroce_management_set_cable(struct uroce_subnet_port *port, const struct uroce_lab_link *cable)
{
	struct uroce_management *management = management_of(port->node);
	bool changes_link = port->peer->cable.is_cut && !port->cable.is_cut != !cable->is_cut;

	CALL_HOOK(management, settle);
	port->cable = *cable;
	if (changes_link)
		train(port);
	CALL_HOOK(management, publish);
}

void
uroce_management_set_is_sm(struct uroce_subnet_node *host, bool is_sm)
{
	uroce_node_end_port(host)->ib.capabilities = HOST_CAPABILITIES | (is_sm ? IBV_PORT_SM : 0);
	CALL_HOOK(management_of(host), publish);
	send_trap(host, TRAP_CAPABILITIES_CHANGED);
}

void
uroce_management_init(struct uroce_management *management,
		      const struct uroce_management_hooks *hooks, bool has_own_manager)
{
	struct uroce_subnet *subnet = &management->subnet;

	management->hooks = hooks;
	management->has_own_manager = subnet->floods_all = has_own_manager;
	for (unsigned int i = 0; i < subnet->host_count; i++)
		uroce_node_end_port(&subnet->hosts[i])->ib.capabilities = HOST_CAPABILITIES;
	for (unsigned int i = 0; i < subnet->switch_count; i++)
		uroce_node_end_port(&subnet->switches[i])->ib.capabilities = CAPABILITIES;
	if (has_own_manager)
		uroce_manager_sweep(subnet);
}
