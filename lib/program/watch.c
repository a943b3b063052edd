/* SPDX-License-Identifier: BSD-3-Clause */

/* What the engine shows the daemon, for 'uroce stat', 'uroce capture', --pcap and the log. */
#include <sched.h>

#include "program/engine.h"

/* A capture slows the lane down sooner than lose a frame, unless the daemon takes none for this. */
#define CAPTURE_WAIT_NS (100 * UROCE_MS)
#define QPS_AT_ONCE 64

static void
publish_captured(struct uroce_program *engine)
{
	uroce_shm_publish(&engine->capture_ring);
	if (uroce_shm_consumer_awaits_frames(&engine->capture_ring))
		uroce_program_hooks.wake_daemon(&engine->shm.wire);
}

static bool
put_captured(struct uroce_program *engine, const struct uroce_captured *captured, uint32_t len)
{
	uint64_t give_up_ns = 0;

	while (!uroce_shm_put(&engine->capture_ring, (const uint8_t *)captured,
			      offsetof(struct uroce_captured, frame) + len)) {
		if (give_up_ns == 0)
			give_up_ns = uroce_program_now() + CAPTURE_WAIT_NS;
		if (captured->missed != 0 || uroce_program_now() > give_up_ns)
			return false;
		publish_captured(engine);
		sched_yield();
	}
	return true;
}

/*
 * Each frame is in the ring before it is sent. So the daemon never sees an ACK before its request.
 */
static void
capture_burst(struct uroce_capture *capture, const struct uroce_capture_burst *burst)
{
	struct uroce_program *engine = UROCE_CONTAINER_OF(capture, struct uroce_program, capture);
	struct uroce_captured captured;

	memset(&captured, 0, offsetof(struct uroce_captured, frame));
	captured.time_ns = uroce_system_ns(CLOCK_REALTIME);
	for (const struct uroce_frame *frame = burst->frames; frame < burst->frames + burst->count;
	     frame++) {
		captured.missed = engine->capture_missed;
		captured.passes_filter = uroce_capture_filter_passes(&engine->settings.filter,
								     engine->lane, frame, true);
		memcpy(captured.frame, frame->data, frame->len);
		engine->capture_missed =
			put_captured(engine, &captured, frame->len) ? 0 : captured.missed + 1;
	}
	publish_captured(engine);
}

static void
follow_lab(struct uroce_program *engine)
{
	const struct uroce_shm_wire *wire = &engine->shm.wire;
	struct uroce_lane *lane = engine->lane;

	uroce_lane_set_link(lane,
			    !(engine->settings.unplugged >> wire->directory->hosts[wire->id] & 1),
			    lane->core.port_mtu);
	lane->transport.lossless = *wire->switched == 0;
}

static void
follow_subnet(struct uroce_program *engine)
{
	const struct uroce_shm_wire *wire = &engine->shm.wire;
	const struct uroce_ib_port *ports = engine->settings.ib_ports;
	struct uroce_device_conf *conf = &engine->device->conf;
	const struct uroce_ib_port before = conf->ib.port;

	uroce_ib_view_init(&conf->ib, ports, wire->directory->hosts[wire->id],
			   conf->lab_hosts != 0);
	uroce_lane_follow_subnet(engine->lane, &before);
	engine->lane->transport.lossless = *wire->switched == 0;
}

void
uroce_program_apply_settings(struct uroce_program *engine)
{
	struct uroce_lane_settings *settings = &engine->settings;
	struct uroce_device_conf *conf = &engine->device->conf;

	/* If they change during the copy, the version changes again, and the next pass returns. */
	engine->settings_version = engine->device_page->settings_version;
	*settings = engine->device_page->settings;
	settings->filter.qp_count = UROCE_MIN(settings->filter.qp_count, UROCE_CAPTURE_QPS);
	if (conf->network == UROCE_NETWORK_INFINIBAND)
		follow_subnet(engine);
	else if (conf->lab_hosts != 0)
		follow_lab(engine);
	if (conf->lab_hosts == 0) {
		conf->address_count = UROCE_MIN(settings->address_count, UROCE_MAX_GIDS);
		memcpy(conf->addresses, settings->addresses, sizeof(conf->addresses));
		uroce_lane_set_addresses(engine->lane, conf->addresses, conf->address_count);
	}
	uroce_impairment_set_loss(&engine->shm.loop, settings->loss);
	uroce_loop_set_capture(&engine->shm.loop, UROCE_CAPTURE_RING,
			       settings->is_capturing ? &engine->capture : NULL);
}

static void
log_failure(void *owner, const struct uroce_core_qp *qp)
{
	struct uroce_program *engine = owner;
	struct uroce_lane_request request = {UROCE_REQUEST_LOG,
					     engine->lane->qp_ops->failed_on_purpose(qp)};

	uroce_qp_report(qp, &request.failed);
	if (!uroce_program_tell(engine, &request) && !request.value)
		engine->lane->core.counters.lost_log_lines++;
}

void
uroce_program_watch_init(struct uroce_program *engine)
{
	engine->capture.write = capture_burst;
	uroce_shm_producer_init(&engine->capture_ring, engine->page->capture_ring);
	engine->lane->core.on_failure = log_failure;
	engine->lane->core.owner = engine;
	uroce_program_apply_settings(engine);
}

void
uroce_program_publish_counters(struct uroce_program *engine)
{
	engine->page->counters = engine->lane->core.counters;
	engine->page->qp_count = engine->lane->qps.count;
}

void
uroce_program_report(struct uroce_program *engine, uint32_t serial)
{
	struct uroce_lane_page *page = engine->page;
	unsigned int count = 0, some = QPS_AT_ONCE;
	uint32_t slot = 0;

	while (some == QPS_AT_ONCE && count < UROCE_DIM(page->reports)) {
		uroce_program_lock(engine);
		some = uroce_lane_report(engine->lane, &slot, page->reports + count, QPS_AT_ONCE);
		uroce_program_unlock(engine);
		count += some;
	}
	page->report_count = count;
	atomic_store_explicit(&page->reported, serial, memory_order_release);
}
