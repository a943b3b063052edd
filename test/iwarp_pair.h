/* SPDX-License-Identifier: BSD-3-Clause */

/* Two iWARP QPs on one lane, with their streams in memory. A helper that fails aborts. */

#ifndef UROCE_TEST_IWARP_PAIR_H
#define UROCE_TEST_IWARP_PAIR_H

#include <uroce.h>

#include "device/context.h"
#include "iwarp/qp.h"

#define IWARP_DEPTH 64
#define IWARP_SGES 3
#define IWARP_STREAM (1 << 22)

struct iwarp_end {
	struct uroce_llp llp;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct uroce_core_qp *core;
	bool has_ended;
	/* What it has sent. The peer has been shown `shown` bytes, and has taken `taken`. */
	uint8_t *stream;
	size_t taken, shown, sent;
};

struct iwarp_pair {
	struct uroce_device *device;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct iwarp_end ends[2]; /* the initiator first */
};

/* Connects them as the two frames would. Those need only what their senders choose. */
void iwarp_pair_open(struct iwarp_pair *pair, struct uroce_mpa_setup request,
		     struct uroce_mpa_setup reply, uint32_t mss);
void iwarp_pair_close(struct iwarp_pair *pair);

/* Has an end build FPDUs into `room` bytes of its stream. Returns their length. */
size_t iwarp_pair_send(struct iwarp_pair *pair, int from, size_t room);
/* Shows the peer up to `len` more bytes of that stream. Returns how many that was. */
size_t iwarp_pair_deliver(struct iwarp_pair *pair, int from, size_t len);
/* Does both, in both directions, until nothing moves. */
void iwarp_pair_settle(struct iwarp_pair *pair);

#endif
