/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The bare port: memif with no protocol. Each payload is copied from a buffer into a frame and out
 * again, and ISA-L's CRC-32 runs over every frame on both sides.
 */
#include <isa-l/crc.h>
#include <uroce_engine.h>

#include "bench/measure/side.h"
#include "bench/measure/timing.h"
#include "common/pattern.h"
#include "drivers/port.h"

#define BURST 32
#define HEADER_LEN 54 /* with the CRC, the 58 bytes of a WRITE Middle */
#define CRC_LEN 4

struct bare {
	struct side *side;
	struct uroce_port *port;
	uint32_t payload_len;
	uint8_t *buffer;
	size_t offset;
	uint64_t received;
};

static uint8_t *
next_payload(struct bare *bare)
{
	if (bare->offset + bare->payload_len > WORKING_SET_BYTES)
		bare->offset = 0;
	bare->offset += bare->payload_len;
	return bare->buffer + bare->offset - bare->payload_len;
}

/* Returns whether the link is up, so that the port may be polled. */
static bool
is_up(struct bare *bare)
{
	return uroce_port_enter(bare->port, 0) & 1;
}

static void
send_burst(struct bare *bare, const uint8_t *fixed, uint16_t count)
{
	static const uint8_t header[HEADER_LEN];
	uint32_t covered = HEADER_LEN + bare->payload_len;
	struct rte_mbuf *mbufs[BURST];

	if (rte_pktmbuf_alloc_bulk(bare->port->pool, mbufs, count) != 0)
		launcher_fail("the bare port ran out of buffers");
	for (uint16_t i = 0; i < count; i++) {
		uint8_t *frame = rte_pktmbuf_mtod(mbufs[i], uint8_t *);
		uint32_t crc;

		memcpy(frame, header, HEADER_LEN);
		memcpy(frame + HEADER_LEN, fixed != NULL ? fixed : next_payload(bare),
		       bare->payload_len);
		crc = crc32_gzip_refl(0, frame, covered);
		memcpy(frame + covered, &crc, CRC_LEN);
		mbufs[i]->pkt_len = mbufs[i]->data_len = covered + CRC_LEN;
	}
	for (uint16_t sent = 0; sent < count;) {
		if (!is_up(bare))
			launcher_fail("the other end has gone");
		sent += rte_eth_tx_burst(bare->port->id, 0, mbufs + sent, count - sent);
		if (sent < count)
			side_idle(bare->side);
	}
}

static uint16_t
receive_burst(struct bare *bare, uint8_t *fixed)
{
	uint32_t covered = HEADER_LEN + bare->payload_len;
	struct rte_mbuf *mbufs[BURST];
	uint16_t count = is_up(bare) ? rte_eth_rx_burst(bare->port->id, 0, mbufs, BURST) : 0;

	if (count == 0) {
		side_idle(bare->side);
		return 0;
	}
	for (uint16_t i = 0; i < count; i++) {
		const uint8_t *frame = rte_pktmbuf_mtod(mbufs[i], const uint8_t *);
		uint32_t crc = crc32_gzip_refl(0, frame, covered);

		result_expect(bare->side->result, memcmp(frame + covered, &crc, CRC_LEN) == 0);
		memcpy(fixed != NULL ? fixed : next_payload(bare), frame + HEADER_LEN,
		       bare->payload_len);
	}
	rte_pktmbuf_free_bulk(mbufs, count);
	bare->received += count;
	return count;
}

static uint64_t
round_trip(void *arg, uint64_t number)
{
	struct bare *bare = arg;
	uint8_t *echo = bare->buffer + WORKING_SET_BYTES / 2;
	uint64_t start_ns, ns;

	stamp_put(bare->buffer, bare->payload_len, number);
	start_ns = clock_ns();
	send_burst(bare, bare->buffer, 1);
	while (receive_burst(bare, echo) == 0)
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
		for (; run_continues(&run, sent, clock_ns()); sent += BURST)
			send_burst(bare, NULL, BURST);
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
	uint64_t sent;

	while (!side_has_message(side))
		if (receive_burst(bare, fixed) != 0 && side->load->latency)
			send_burst(bare, fixed, 1);
	side_receive(side, &sent, sizeof(sent));
	while (bare->received < sent)
		receive_burst(bare, NULL);
	result_expect(side->result,
		      pattern_matches(bare->buffer,
				      UROCE_MIN(sent, WORKING_SET_BYTES / bare->payload_len) *
					      bare->payload_len,
				      0));
}

static bool
link_is_up(void *port)
{
	return uroce_port_is_up(port);
}

void
bare_side(struct side *side)
{
	struct bare bare = {
		.side = side,
		.payload_len = UROCE_MIN(side->load->size, side->load->mtu),
		.buffer = side_alloc(WORKING_SET_BYTES),
	};

	side_require(uroce_eal_init(NULL) == 0, "start DPDK");
	bare.port = uroce_port_open(&(struct uroce_engine_conf){.port = side->port}, 1,
				    UROCE_PORT_RING);
	side_require(bare.port != NULL, "open the port");
	side_await_link(side, link_is_up, bare.port);
	if (side->role == ROLE_CLIENT)
		run_client(&bare);
	else
		run_server(&bare);
	side_barrier(side);
}
