/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/bare.h"

#include "bench/measure/timing.h"

static uint64_t
round_trip(void *arg, uint64_t number)
{
	struct bare *bare = arg;
	uint8_t *echo = bare->buffer + WORKING_SET_BYTES / 2;
	uint64_t start_ns, ns;

	stamp_put(bare->buffer, bare->payload_len, number);
	start_ns = clock_ns();
	bare->send(bare, bare->buffer, 1);
	while (bare->receive(bare, echo) == 0)
		;
	ns = clock_ns() - start_ns;
	result_expect(bare->side->result, memcmp(bare->buffer, echo, bare->payload_len) == 0);
	return ns;
}

static void
run_client(struct bare *bare)
{
	struct side *side = bare->side;
	struct run run;
	uint64_t sent = 0;

	pattern_fill(bare->buffer, WORKING_SET_BYTES, 0);
	run = run_start(side->load);
	if (side->load->latency) {
		time_round_trips(side->load, side->result, 2, round_trip, bare);
	} else {
		/* A large message is many bursts, and even the shortest run sends a whole one. */
		while (run_continues(&run, sent, clock_ns()) ||
		       sent * bare->payload_len < side->load->size) {
			bare->send(bare, NULL, BARE_BURST);
			sent += BARE_BURST;
		}
		side->result->seconds = run_seconds(&run);
		side->result->messages = sent * bare->payload_len / side->load->size;
	}
	side_send(side, &sent, sizeof(sent));
}

static void
run_server(struct bare *bare)
{
	struct side *side = bare->side;
	uint8_t *fixed = side->load->latency ? bare->buffer : NULL;
	uint64_t sent, received = 0;

	while (!side_has_message(side)) {
		uint16_t count = bare->receive(bare, fixed);

		received += count;
		if (count != 0 && side->load->latency)
			bare->send(bare, fixed, 1);
	}
	side_receive(side, &sent, sizeof(sent));
	while (received < sent)
		received += bare->receive(bare, NULL);
	result_expect(side->result,
		      pattern_matches(bare->buffer,
				      UROCE_MIN(sent, WORKING_SET_BYTES / bare->payload_len) *
					      bare->payload_len,
				      0));
}

void
bare_run(struct bare *bare)
{
	struct side *side = bare->side;

	bare->payload_len = UROCE_MIN(side->load->size, side->load->mtu);
	bare->buffer = side_alloc(WORKING_SET_BYTES);
	side_barrier(side);
	if (side->role == ROLE_CLIENT)
		run_client(bare);
	else
		run_server(bare);
	side_barrier(side);
}
