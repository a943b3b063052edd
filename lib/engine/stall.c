/* SPDX-License-Identifier: BSD-3-Clause */

/* Telling a processor that was taken away, ours or the peer's, from a network that loses packets.
 */
#include "engine/worker.h"

#define CHECK_NS UROCE_MS
/* A longer gap between two passes is a pause. */
#define PAUSE_NS (10 * UROCE_MS)
/* A peer that leaves a frame in the wire for longer is stalled. A daemon's naps are shorter. */
#define STALLED_AFTER_NS (20 * UROCE_MS)
/* After this long it is taken to have hung: frames for it are dropped, and QPs time out. */
#define HUNG_AFTER_NS (5 * UROCE_SECOND)

static enum uroce_peer_state
look_at_peer(struct uroce_worker *worker, uint64_t now_ns)
{
	struct uroce_engine *engine = worker->engine;
	struct uroce_port *port = engine->port;
	uint32_t taken = 0;

	if (port->driver->has_untaken == NULL || !worker->lane->transport.lossless ||
	    engine->stopping)
		return UROCE_PEER_UNKNOWN;
	if (!worker->has_queue)
		return engine->workers[worker->index % port->queues].peer;
	if (!worker->link_up || !port->driver->has_untaken(port, worker->index, &taken) ||
	    taken != worker->peer_taken)
		worker->peer_moved_ns = now_ns;
	worker->peer_taken = taken;
	if (!worker->link_up || now_ns - worker->peer_moved_ns > HUNG_AFTER_NS)
		return UROCE_PEER_UNKNOWN;
	return now_ns - worker->peer_moved_ns > STALLED_AFTER_NS ? UROCE_PEER_STALLED
								 : UROCE_PEER_RUNNING;
}

void
uroce_worker_look_for_stalls(struct uroce_worker *worker, uint64_t now_ns)
{
	struct uroce_transport *transport = &worker->lane->transport;
	uint64_t due_ns = UROCE_MAX(transport->now_ns, worker->asleep_until_ns);
	enum uroce_peer_state peer;

	transport->now_ns = now_ns;
	if (now_ns > due_ns && now_ns - due_ns > PAUSE_NS) {
		uroce_transport_note_pause(transport);
		/* The whole machine may have stood still, and the peer with it. */
		if (now_ns - due_ns > HUNG_AFTER_NS / 2)
			worker->peer_moved_ns = now_ns;
		for (unsigned int i = 0; i < worker->engine->worker_count; i++)
			worker->to_worker[i].stuck_since_ns = 0;
	}
	peer = look_at_peer(worker, now_ns);
	atomic_store_explicit(&worker->peer, peer, memory_order_relaxed);
	uroce_transport_set_stalled(transport, peer == UROCE_PEER_STALLED);
	worker->stall_check_ns = peer == UROCE_PEER_STALLED ? 0 : now_ns + CHECK_NS;
}
