/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The subnet management agent of a host or a switch. Each attribute has a function, which applies a
 * Set and then writes the attribute as it now is.
 */
#include "mad/management_pvt.h"

/* Offsets in PortInfo. */
enum {
	GID_PREFIX = 8,
	LID = 16,
	SM_LID = 18,
	CAPABILITY_MASK = 20,
	LOCAL_PORT = 28,
	WIDTHS = 29, /* enabled, supported and active */
	SPEEDS_AND_STATE = 32,
	PHYS_STATE = 33,
	LMC = 34,
	ACTIVE_SPEED = 35,
	MTU_AND_SM_SL = 36,
	VL_CAPABILITY = 37,
	ARBITRATION_CAPABILITIES = 39,
	MTU_CAPABILITY = 41,
	OPERATIONAL_VLS = 43,
	PKEY_VIOLATIONS = 46,
	QKEY_VIOLATIONS = 48,
	GUID_CAPABILITY = 50,
	SUBNET_TIMEOUT = 51,
	RESPONSE_TIME = 52,
	EXTENDED_SPEEDS = 62,
};

/* In SwitchInfo. */
enum {
	MULTICAST_CAPABILITY = 4,
	LINEAR_TOP = 6,
	LIFETIME = 11,
	SWITCH_INFO_SETTABLE_END = 12,
};

#define PORT_STATE_CHANGE 0x04
#define LOW_HALF 0x0f
#define EIGHT_VLS 4
#define ARBITRATION_ENTRIES 8
#define MULTICAST_BLOCK 32
#define MULTICAST_BLOCK_MASK 0x1ff
#define MULTICAST_POSITION_SHIFT 28

/* A host has one port, whatever the request says. NULL if the node has no such port. */
static struct uroce_subnet_port *
port_at(const struct mad_request *request, unsigned int number)
{
	const struct uroce_subnet_node *node = request->in->node;

	if (number > node->last_port)
		return NULL;
	return uroce_node_is_switch(node) ? &node->ports[number] : request->in;
}

static uint16_t
node_description(struct mad_request *request)
{
	const struct uroce_subnet_node *node = request->in->node;

	uroce_describe_node((char *)request->data, uroce_node_is_switch(node), node->index,
			    management_of(node)->number);
	return 0;
}

static uint16_t
node_info(struct mad_request *request)
{
	const struct uroce_subnet_node *node = request->in->node;
	uint8_t *data = request->data;

	data[0] = data[1] = 1; /* the versions */
	data[2] = uroce_node_is_switch(node) ? IBV_NODE_SWITCH : IBV_NODE_CA;
	data[3] = node->last_port;
	/* The system, the node and the port have one GUID. */
	for (size_t i = 0; i < 3; i++)
		memcpy(data + 4 + i * sizeof(node->guid), &node->guid, sizeof(node->guid));
	uroce_put16(data + 28, UROCE_PKEYS);
	data[36] = request->in->number;
	return 0;
}

static uint16_t
guid_info(struct mad_request *request)
{
	memcpy(request->data, &request->in->node->guid, sizeof(request->in->node->guid));
	return request->modifier == 0 ? 0 : UROCE_MAD_BAD_VALUE;
}

static uint16_t
switch_info(struct mad_request *request)
{
	struct uroce_forwarding *tables = request->in->node->tables;
	uint8_t *data = request->data;
	bool is_valid = uroce_get16(data + LINEAR_TOP) < UROCE_FIRST_MULTICAST_LID;

	if (request->is_set && is_valid) {
		memcpy(tables->info, data, SWITCH_INFO_SETTABLE_END);
		tables->has_port_changed &= !(data[LIFETIME] & PORT_STATE_CHANGE);
	}
	memcpy(data, tables->info, UROCE_ATTRIBUTE_LEN);
	uroce_put32(data, (uint32_t)UROCE_FIRST_MULTICAST_LID << 16);
	uroce_put16(data + MULTICAST_CAPABILITY, UROCE_MULTICAST_LIDS);
	data[LIFETIME] =
		(data[LIFETIME] & 0xf8) | (tables->has_port_changed ? PORT_STATE_CHANGE : 0);
	return is_valid ? 0 : UROCE_MAD_BAD_VALUE;
}

/* 0 leaves a state as it is. A manager takes a port from Init to Armed, and then to Active. */
static bool
is_valid_port_info(const struct uroce_subnet_port *port, const uint8_t *data)
{
	uint8_t state = data[SPEEDS_AND_STATE] & LOW_HALF, phys_state = data[PHYS_STATE] >> 4;

	if (port == uroce_node_end_port(port->node) &&
	    (uroce_get16(data + LID) >= UROCE_FIRST_MULTICAST_LID ||
	     uroce_get16(data + SM_LID) >= UROCE_FIRST_MULTICAST_LID))
		return false;
	if (phys_state > UROCE_PHYS_DISABLED || data[MTU_AND_SM_SL] >> 4 > IBV_MTU_4096)
		return false;
	return state <= IBV_PORT_DOWN || port->number == 0 ||
	       ((state == IBV_PORT_ARMED || state == IBV_PORT_ACTIVE) &&
		(port->ib.state == state || port->ib.state == state - 1));
}

static void
set_port_info(struct mad_request *request, struct uroce_subnet_port *port)
{
	const uint8_t *data = request->data;
	uint8_t state = data[SPEEDS_AND_STATE] & LOW_HALF, phys_state = data[PHYS_STATE] >> 4;
	struct uroce_ib_port *ib = &port->ib;

	memcpy(port->info, data, UROCE_ATTRIBUTE_LEN);
	if (port == uroce_node_end_port(port->node)) {
		ib->prefix = uroce_get64(data + GID_PREFIX);
		ib->lid = uroce_get16(data + LID);
		ib->sm_lid = uroce_get16(data + SM_LID);
		ib->lmc = data[LMC] & 0x07;
		ib->sm_sl = data[MTU_AND_SM_SL] & LOW_HALF;
		ib->subnet_timeout = data[SUBNET_TIMEOUT] & 0x1f;
	}
	if (port->peer == NULL)
		return;
	if (state >= IBV_PORT_ARMED)
		ib->state = state;
	if (phys_state != 0)
		ib->phys_state =
			phys_state == UROCE_PHYS_DISABLED ? phys_state : UROCE_PHYS_POLLING;
	if (state == IBV_PORT_DOWN || phys_state != 0)
		request->to_train = port;
}

/* Every link is four lanes of EDR. Its speed as seen by a manager that knows no EDR is QDR. */
static void
get_port_info(const struct mad_request *request, const struct uroce_subnet_port *port)
{
	const struct uroce_ib_port *ib = &port->ib;
	uint8_t *data = request->data;

	memcpy(data, port->info, UROCE_ATTRIBUTE_LEN);
	uroce_put64(data + GID_PREFIX, ib->prefix);
	uroce_put16(data + LID, ib->lid);
	uroce_put16(data + SM_LID, ib->sm_lid);
	uroce_put32(data + CAPABILITY_MASK, ib->capabilities);
	data[LOCAL_PORT] = request->in->number;
	memset(data + WIDTHS, 0x02, 3);
	data[SPEEDS_AND_STATE] = 0x70 | ib->state;
	data[PHYS_STATE] = ib->phys_state << 4 | UROCE_PHYS_POLLING;
	data[LMC] = (data[LMC] & 0xc0) | ib->lmc;
	data[ACTIVE_SPEED] = 0x47;
	data[MTU_AND_SM_SL] = IBV_MTU_4096 << 4 | ib->sm_sl;
	data[VL_CAPABILITY] = EIGHT_VLS << 4;
	memset(data + ARBITRATION_CAPABILITIES, ARBITRATION_ENTRIES, 2);
	data[MTU_CAPABILITY] = IBV_MTU_4096;
	if (data[OPERATIONAL_VLS] >> 4 == 0 || data[OPERATIONAL_VLS] >> 4 > EIGHT_VLS)
		data[OPERATIONAL_VLS] = EIGHT_VLS << 4;
	uroce_put16(data + PKEY_VIOLATIONS,
		    UROCE_MIN(port->counters[UROCE_PKEY_VIOLATIONS], UINT16_MAX));
	uroce_put16(data + QKEY_VIOLATIONS,
		    UROCE_MIN(port->counters[UROCE_QKEY_VIOLATIONS], UINT16_MAX));
	data[GUID_CAPABILITY] = 1;
	data[SUBNET_TIMEOUT] = ib->subnet_timeout;
	data[RESPONSE_TIME] = 16; /* 4.096 us times two to this */
	data[EXTENDED_SPEEDS] = 0x23;
	data[EXTENDED_SPEEDS + 1] = 0x03;
}

static uint16_t
port_info(struct mad_request *request)
{
	struct uroce_subnet_port *port = port_at(request, request->modifier & UINT8_MAX);
	bool is_valid;

	if (port == NULL)
		return UROCE_MAD_BAD_VALUE;
	is_valid = is_valid_port_info(port, request->data);
	if (request->is_set && is_valid)
		set_port_info(request, port);
	get_port_info(request, port);
	return is_valid ? 0 : UROCE_MAD_BAD_VALUE;
}

static void
exchange_words(const struct mad_request *request, uint16_t *word, size_t stride)
{
	for (uint8_t *at = request->data; at < request->data + UROCE_ATTRIBUTE_LEN;
	     at += sizeof(*word), word += stride) {
		if (request->is_set)
			*word = uroce_get16(at);
		uroce_put16(at, *word);
	}
}

static void
exchange_bytes(const struct mad_request *request, uint8_t *bytes)
{
	if (request->is_set)
		memcpy(bytes, request->data, UROCE_ATTRIBUTE_LEN);
	memcpy(request->data, bytes, UROCE_ATTRIBUTE_LEN);
}

/* A switch enforces no partition, so only its own port has a table. */
static uint16_t
pkey_table(struct mad_request *request)
{
	const struct uroce_subnet_node *node = request->in->node;

	if ((request->modifier & (uroce_node_is_switch(node) ? UINT32_MAX : UINT16_MAX)) != 0)
		return UROCE_MAD_BAD_VALUE;
	exchange_words(request, uroce_node_end_port(node)->ib.pkeys, 1);
	return 0;
}

/* A switch has one table for each port that packets leave by, whichever they have come in by. */
static uint16_t
sl_to_vl_table(struct mad_request *request)
{
	struct uroce_subnet_port *port = port_at(request, request->modifier & UINT8_MAX);

	for (unsigned int sl = 0; port != NULL && sl < UROCE_SERVICE_LEVELS; sl += 2) {
		uint8_t *pair = &request->data[sl / 2], *vls = &port->ib.vl_of_sl[sl];

		if (request->is_set) {
			vls[0] = *pair >> 4;
			vls[1] = *pair & LOW_HALF;
		}
		*pair = vls[0] << 4 | vls[1];
	}
	return port != NULL ? 0 : UROCE_MAD_BAD_VALUE;
}

static uint16_t
arbitration_table(struct mad_request *request)
{
	struct uroce_subnet_port *port = port_at(request, request->modifier & UINT8_MAX);
	uint32_t block = (request->modifier >> 16) - 1;

	if (port == NULL || block >= UROCE_ARBITRATION_BLOCKS)
		return UROCE_MAD_BAD_VALUE;
	exchange_bytes(request, port->arbitration[block]);
	return 0;
}

static uint16_t
unicast_table(struct mad_request *request)
{
	if (request->modifier >= UROCE_FIRST_MULTICAST_LID / UROCE_ATTRIBUTE_LEN)
		return UROCE_MAD_BAD_VALUE;
	exchange_bytes(request, request->in->node->tables->unicast +
					request->modifier * UROCE_ATTRIBUTE_LEN);
	return 0;
}

static uint16_t
multicast_table(struct mad_request *request)
{
	const struct uroce_subnet_node *node = request->in->node;
	unsigned int first = (request->modifier & MULTICAST_BLOCK_MASK) * MULTICAST_BLOCK;
	unsigned int position = request->modifier >> MULTICAST_POSITION_SHIFT;
	uint16_t *masks = (uint16_t *)node->tables->multicast;
	const size_t stride = UROCE_DIM(node->tables->multicast[0]);

	if (first >= UROCE_MULTICAST_LIDS || position > node->last_port / UROCE_PORTS_IN_A_MASK)
		return UROCE_MAD_BAD_VALUE;
	exchange_words(request, masks + first * stride + position, stride);
	return 0;
}

uint16_t
uroce_sma_serve(struct mad_request *request)
{
	static const struct {
		uint16_t (*serve)(struct mad_request *request);
		bool is_settable, is_for_switches;
	} attributes[] = {
		[0x10] = {node_description},	      [0x11] = {node_info},
		[0x12] = {switch_info, true, true},   [0x14] = {guid_info},
		[0x15] = {port_info, true},	      [0x16] = {pkey_table, true},
		[0x17] = {sl_to_vl_table, true},      [0x18] = {arbitration_table, true},
		[0x19] = {unicast_table, true, true}, [0x1b] = {multicast_table, true, true},
	};
	uint16_t id = request->attribute;

	if (id >= UROCE_DIM(attributes) || attributes[id].serve == NULL ||
	    (request->is_set && !attributes[id].is_settable) ||
	    (attributes[id].is_for_switches && !uroce_node_is_switch(request->in->node)))
		return UROCE_MAD_BAD_ATTRIBUTE;
	if (!request->is_set)
		memset(request->data, 0, UROCE_ATTRIBUTE_LEN);
	return attributes[id].serve(request);
}
