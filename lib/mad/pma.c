/* SPDX-License-Identifier: BSD-3-Clause */

/* The performance management agent: a port's counters. */
#include "mad/management_pvt.h"

#define CLASS_PORT_INFO 0x01
#define PORT_COUNTERS 0x12
#define PORT_COUNTERS_EXTENDED 0x1d
#define HAS_EXTENDED_TRAFFIC_COUNTERS 0x0400
#define PORT_SELECT 1
#define COUNTER_SELECT 2

struct field {
	enum uroce_port_counter counter;
	uint8_t at, len;
	uint8_t select; /* the bit that clears it */
};

static const struct field basic[] = {
	{UROCE_LINK_DOWNED, 7, 1, 2},
	{UROCE_RCV_ERRORS, 8, 2, 3},
	{UROCE_RCV_SWITCH_RELAY_ERRORS, 12, 2, 5},
	{UROCE_XMIT_DISCARDS, 14, 2, 6},
	{UROCE_RCV_CONSTRAINT_ERRORS, 17, 1, 8},
	{UROCE_XMIT_DATA, 24, 4, 12},
	{UROCE_RCV_DATA, 28, 4, 13},
	{UROCE_XMIT_PACKETS, 32, 4, 14},
	{UROCE_RCV_PACKETS, 36, 4, 15},
	{0},
};

static const struct field extended[] = {
	{UROCE_XMIT_DATA, 8, 8, 0},
	{UROCE_RCV_DATA, 16, 8, 1},
	{UROCE_XMIT_PACKETS, 24, 8, 2},
	{UROCE_RCV_PACKETS, 32, 8, 3},
	{0},
};

/* A counter stops at its largest value. */
static uint16_t
exchange(struct mad_request *request, const struct field *fields)
{
	const struct uroce_subnet_node *node = request->in->node;
	uint8_t *data = request->data, number = data[PORT_SELECT];
	uint16_t cleared = request->is_set ? uroce_get16(data + COUNTER_SELECT) : 0;
	uint64_t *counters;

	if (number > node->last_port)
		return UROCE_MAD_BAD_VALUE;
	counters = (number != 0 ? &node->ports[number] : uroce_node_end_port(node))->counters;
	memset(data + sizeof(uint32_t), 0, UROCE_MAD_LEN - UROCE_MAD_DATA - sizeof(uint32_t));
	for (const struct field *field = fields; field->len != 0; field++) {
		uint8_t word[sizeof(uint64_t)];
		size_t unused = sizeof(word) - field->len;

		if (cleared >> field->select & 1)
			counters[field->counter] = 0;
		uroce_put64(word, UROCE_MIN(counters[field->counter], UINT64_MAX >> 8 * unused));
		memcpy(data + field->at, word + unused, field->len);
	}
	return 0;
}

uint16_t
uroce_pma_serve(struct mad_request *request)
{
	uint8_t *data = request->data;

	if (request->attribute == PORT_COUNTERS)
		return exchange(request, basic);
	if (request->attribute == PORT_COUNTERS_EXTENDED)
		return exchange(request, extended);
	if (request->attribute != CLASS_PORT_INFO || request->is_set)
		return UROCE_MAD_BAD_ATTRIBUTE;
	memset(data, 0, UROCE_MAD_LEN - UROCE_MAD_DATA);
	data[0] = data[1] = 1; /* the versions */
	uroce_put16(data + 2, HAS_EXTENDED_TRAFFIC_COUNTERS);
	data[7] = 16; /* the response time, as in PortInfo */
	return 0;
}
