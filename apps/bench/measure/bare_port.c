/* SPDX-License-Identifier: BSD-3-Clause */

/* The bare port: DPDK's memif, in bursts of 32 through rings of 256. */
#include <isa-l/crc.h>
#include <uroce_engine.h>

#include "bench/measure/bare.h"
#include "drivers/port.h"

#define CRC_LEN 4

struct bare_port {
	struct bare bare;
	struct uroce_port *port;
};

/* Returns whether the link is up, so that the port may be polled. */
static bool
is_up(struct uroce_port *port)
{
	return uroce_port_enter(port, 0) & 1;
}

static void
send_burst(struct bare *bare, const uint8_t *fixed, uint16_t count)
{
	static const uint8_t header[BARE_HEADER_LEN];
	struct uroce_port *port = ((struct bare_port *)bare)->port;
	uint32_t covered = BARE_HEADER_LEN + bare->payload_len;
	struct rte_mbuf *mbufs[BARE_BURST];

	if (rte_pktmbuf_alloc_bulk(port->pool, mbufs, count) != 0)
		launcher_fail("the bare port ran out of buffers");
	for (uint16_t i = 0; i < count; i++) {
		uint8_t *frame = rte_pktmbuf_mtod(mbufs[i], uint8_t *);
		uint32_t crc;

		memcpy(frame, header, BARE_HEADER_LEN);
		memcpy(frame + BARE_HEADER_LEN, fixed != NULL ? fixed : bare_next_payload(bare),
		       bare->payload_len);
		crc = crc32_gzip_refl(0, frame, covered);
		memcpy(frame + covered, &crc, CRC_LEN);
		mbufs[i]->pkt_len = mbufs[i]->data_len = covered + CRC_LEN;
	}
	for (uint16_t sent = 0; sent < count;) {
		if (!is_up(port))
			launcher_fail("the other end has gone");
		sent += rte_eth_tx_burst(port->id, 0, mbufs + sent, count - sent);
		if (sent < count)
			side_idle(bare->side);
	}
}

static uint16_t
receive_burst(struct bare *bare, uint8_t *fixed)
{
	struct uroce_port *port = ((struct bare_port *)bare)->port;
	uint32_t covered = BARE_HEADER_LEN + bare->payload_len;
	struct rte_mbuf *mbufs[BARE_BURST];
	uint16_t count = is_up(port) ? rte_eth_rx_burst(port->id, 0, mbufs, BARE_BURST) : 0;

	if (count == 0) {
		side_idle(bare->side);
		return 0;
	}
	for (uint16_t i = 0; i < count; i++) {
		const uint8_t *frame = rte_pktmbuf_mtod(mbufs[i], const uint8_t *);
		uint32_t crc = crc32_gzip_refl(0, frame, covered);

		result_expect(bare->side->result, memcmp(frame + covered, &crc, CRC_LEN) == 0);
		memcpy(fixed != NULL ? fixed : bare_next_payload(bare), frame + BARE_HEADER_LEN,
		       bare->payload_len);
	}
	rte_pktmbuf_free_bulk(mbufs, count);
	return count;
}

static bool
link_is_up(void *port)
{
	return uroce_port_is_up(port);
}

void
bare_port_side(struct side *side)
{
	struct bare_port own = {{side, send_burst, receive_burst}};

	side_require(uroce_eal_init(NULL) == 0, "start DPDK");
	own.port = uroce_port_open(&(struct uroce_engine_conf){.port = side->port}, 1,
				   UROCE_PORT_RING);
	side_require(own.port != NULL, "open the port");
	side_await_link(side, link_is_up, own.port);
	bare_run(&own.bare);
}
