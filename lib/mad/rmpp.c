/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The reliable multi-packet protocol (RMPP). Each segment repeats the class's headers before its
 * part of the data. The receiver acknowledges the first segment, the end of each window, and the
 * last.
 */
#include <stdlib.h>

#include "mad/agents_pvt.h"

/* Offsets. */
enum {
	VERSION = 24,
	TYPE = 25,
	FLAGS = 26,
	STATUS = 27,
	SEGMENT = 28,
	LENGTH = 32, /* in an ACK, the end of the new window */
	PAYLOAD = 36,
};

enum {
	DATA = 1,
	ACK,
	STOP,
	ABORT,
};

enum {
	ACTIVE = 1,
	FIRST = 2,
	LAST = 4,
};

#define STATUS_NO_RESOURCES 1
#define PAYLOAD_LEN (UROCE_MAD_LEN - PAYLOAD)
#define WINDOW 64
#define ACK_TIMEOUT_NS (500 * UROCE_MS)
#define ACK_RETRIES 3
#define RECEIVE_TIMEOUT_NS (10 * UROCE_SECOND)

/* 0 for a class that has no RMPP. */
static uint32_t
headers_len(const uint8_t *mad)
{
	if (mad[UROCE_MAD_CLASS] == UROCE_CLASS_ADMINISTRATION)
		return 56;
	if (mad[UROCE_MAD_CLASS] == UROCE_CLASS_DEVICE)
		return 64;
	return uroce_class_has_oui(mad[UROCE_MAD_CLASS]) ? 40 : 0;
}

bool
uroce_rmpp_is_active(const struct mad_agent *agent, const uint8_t *mad)
{
	return (agent == NULL || agent->conf.has_rmpp) && headers_len(mad) != 0 &&
	       (mad[FLAGS] & ACTIVE);
}

static void
set_header(uint8_t *mad, uint8_t type, uint8_t flags, uint32_t segment, uint32_t length)
{
	mad[VERSION] = 1;
	mad[TYPE] = type;
	mad[FLAGS] = ACTIVE | flags;
	mad[STATUS] = type == STOP ? STATUS_NO_RESOURCES : 0;
	uroce_put32(mad + SEGMENT, segment);
	uroce_put32(mad + LENGTH, length);
}

/* The first segment gives the length of all payloads, and the last that of its own. */
static void
send_window(struct uroce_agents *agents, struct mad_transfer *transfer)
{
	uint32_t headers = headers_len(transfer->bytes), room = UROCE_MAD_LEN - headers;
	uint32_t len = UROCE_MAX(transfer->message.len, headers) - headers;
	uint32_t pad = transfer->segments * room - len;

	transfer->due_ns = agents->now_ns + ACK_TIMEOUT_NS;
	while (transfer->sent < UROCE_MIN(transfer->window, transfer->segments)) {
		struct uroce_mad mad = {transfer->message.address};
		bool is_first = transfer->sent == 0,
		     is_last = transfer->sent + 1 == transfer->segments;

		memcpy(mad.bytes, transfer->bytes, headers);
		memcpy(mad.bytes + headers, transfer->bytes + headers + transfer->sent * room,
		       is_last ? room - pad : room);
		set_header(mad.bytes, DATA, (is_first ? FIRST : 0) | (is_last ? LAST : 0),
			   ++transfer->sent,
			   is_first  ? transfer->segments * PAYLOAD_LEN - pad
			   : is_last ? PAYLOAD_LEN - pad
				     : 0);
		agents->send(agents, &mad);
	}
}

void
uroce_rmpp_send(struct uroce_agents *agents, struct mad_transfer *transfer)
{
	uint32_t headers = headers_len(transfer->bytes), room = UROCE_MAD_LEN - headers;

	if (transfer->segments == 0) {
		transfer->segments =
			(UROCE_MAX(transfer->message.len, headers + 1) - headers + room - 1) / room;
		transfer->acknowledged = 0;
		transfer->window = 1;
		if (uroce_mad_is_response(transfer->bytes))
			transfer->retries_left = UROCE_MAX(transfer->retries_left, ACK_RETRIES);
	}
	transfer->sent = transfer->acknowledged;
	send_window(agents, transfer);
}

bool
uroce_rmpp_take_answer(struct uroce_agents *agents, const struct uroce_mad *mad)
{
	uint32_t segment = uroce_get32(mad->bytes + SEGMENT),
		 window = uroce_get32(mad->bytes + LENGTH);
	struct mad_transfer *transfer;

	if (!uroce_rmpp_is_active(NULL, mad->bytes) || mad->bytes[TYPE] == DATA ||
	    (transfer = uroce_transfer_find(&agents->sending, mad,
					    !uroce_mad_is_response(mad->bytes))) == NULL ||
	    transfer->segments == 0)
		return false;
	if (mad->bytes[TYPE] != ACK || window < segment ||
	    segment > UROCE_MIN(transfer->window, transfer->segments)) {
		transfer->retries_left = 0;
		transfer->due_ns = agents->now_ns;
	} else if (segment == transfer->segments) {
		transfer->segments = 0;
		uroce_transfer_sent(agents, transfer);
	} else if (segment > transfer->acknowledged) {
		transfer->acknowledged = segment;
		transfer->sent = UROCE_MAX(transfer->sent, segment);
		transfer->window = UROCE_MAX(transfer->window, window);
		transfer->retries_left = UROCE_MAX(transfer->retries_left, ACK_RETRIES);
		send_window(agents, transfer);
	}
	return true;
}

static void
answer(struct uroce_agents *agents, const struct uroce_mad *segment, uint8_t type,
       uint32_t received, uint32_t window)
{
	struct uroce_mad mad = {segment->address};

	memcpy(mad.bytes, segment->bytes, headers_len(segment->bytes));
	mad.bytes[UROCE_MAD_METHOD] ^= UROCE_METHOD_RESPONSE;
	set_header(mad.bytes, type, 0, received, window);
	agents->send(agents, &mad);
}

/* Returns false if the message has become too long. */
static bool
append(struct mad_transfer *transfer, const uint8_t *mad)
{
	uint32_t headers = headers_len(mad), len = UROCE_MAD_LEN - headers;
	uint32_t payload_len = uroce_get32(mad + LENGTH), total;
	uint8_t *bytes;

	if ((mad[FLAGS] & LAST) && payload_len <= PAYLOAD_LEN)
		len -= UROCE_MIN(PAYLOAD_LEN - payload_len, len);
	total = transfer->message.len + len;
	if (total > UROCE_MAX_MAD_MESSAGE ||
	    (bytes = realloc(transfer->bytes, UROCE_MAX(total, UROCE_MAD_LEN))) == NULL)
		return false;
	memcpy(bytes + transfer->message.len, mad + headers, len);
	transfer->bytes = bytes;
	transfer->message.len = total;
	transfer->is_complete = mad[FLAGS] & LAST;
	transfer->acknowledged++;
	return true;
}

/* A segment that comes out of order is dropped. The sender's timer then has it sent again. */
void
uroce_rmpp_take_segment(struct uroce_agents *agents, struct mad_agent *agent,
			const struct uroce_mad *mad)
{
	struct mad_transfer *transfer =
		uroce_transfer_find(&agents->receiving, mad, uroce_mad_is_response(mad->bytes));
	uint32_t segment = uroce_get32(mad->bytes + SEGMENT);
	bool is_new;

	if (mad->bytes[VERSION] != 1 || mad->bytes[TYPE] != DATA ||
	    (segment == 1) != ((mad->bytes[FLAGS] & FIRST) != 0))
		return;
	if (transfer == NULL && segment == 1)
		transfer = uroce_transfer_create(
			&agents->receiving, agent,
			&(struct uroce_mad_message){.len = headers_len(mad->bytes), mad->address},
			mad->bytes);
	if (transfer == NULL || segment > transfer->acknowledged + 1)
		return;
	transfer->due_ns = agents->now_ns + RECEIVE_TIMEOUT_NS;
	is_new = segment > transfer->acknowledged && !transfer->is_complete;
	if (is_new && !append(transfer, mad->bytes)) {
		uroce_transfer_destroy(&agents->receiving, transfer);
		answer(agents, mad, STOP, 0, 0);
		return;
	}
	if (!is_new || segment >= transfer->window || transfer->is_complete) {
		transfer->window = transfer->acknowledged + WINDOW;
		answer(agents, mad, ACK, transfer->acknowledged, transfer->window);
	}
	if (is_new && transfer->is_complete)
		uroce_agent_receive(agents, transfer->agent, mad, transfer->bytes,
				    transfer->message.len);
}
