/* SPDX-License-Identifier: BSD-3-Clause */

/* Gathering from the lanes in programs: their counters, their QPs' reports and their frames. */
#include <ctype.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "loop/clock.h"

#define REPORT_WAIT_NS UROCE_SECOND
#define REPORT_NAP_US 200
#define FRAMES_AT_ONCE (8 * UROCE_BURST)
/* More than any ring holds. */
#define ALL_FRAMES (4 * UROCE_SHM_RING_BYTES / UROCE_CACHE_LINE)

void
uroce_lanes_add_counters(struct uroce_lanes *lanes, unsigned int tenant,
			 struct uroce_counters *counters, uint32_t *qp_count)
{
	pthread_mutex_lock(&lanes->lock);
	uroce_counters_add(counters, &lanes->ended[tenant]);
	for (unsigned int id = 0; id < UROCE_SHM_LANES; id++) {
		const struct uroce_program_lane *lane = lanes->by_id[id];

		if (lane != NULL && (tenant == 0 || tenant == lane->client->tenant->index)) {
			uroce_counters_add(counters, &lane->page->counters);
			*qp_count += lane->page->qp_count;
		}
	}
	pthread_mutex_unlock(&lanes->lock);
}

void
uroce_lanes_clear_counters(struct uroce_lanes *lanes, unsigned int tenant)
{
	pthread_mutex_lock(&lanes->lock);
	lanes->ended[tenant] = (struct uroce_counters){0};
	pthread_mutex_unlock(&lanes->lock);
}

void
uroce_lanes_keep_counters(struct uroce_lanes *lanes, const struct uroce_program_lane *lane)
{
	uint32_t tenant = lane->client->tenant->index;

	uroce_counters_add(&lanes->ended[0], &lane->page->counters);
	if (tenant != 0)
		uroce_counters_add(&lanes->ended[tenant], &lane->page->counters);
}

void
uroce_lane_adopt_report(const struct uroce_program_lane *lane, struct uroce_qp_report *report)
{
	report->lane = 0;
	report->pid = lane->client->process.pid;
	report->uid = lane->client->process.uid;
	report->tenant = lane->client->tenant->index;
	report->traffic_class = 0;
	if (!(report->limit_gbps >= 0 && report->limit_gbps <= UINT32_MAX))
		report->limit_gbps = 0;
	report->failure[sizeof(report->failure) - 1] = '\0';
	for (char *at = report->failure; *at != '\0'; at++)
		if (!isascii(*at) || !isprint(*at))
			*at = '?';
}

static struct uroce_lanes *
lanes_of(struct uroce_more_lanes *more)
{
	return UROCE_CONTAINER_OF(more, struct uroce_lanes, for_collector);
}

static void
add_for_collector(struct uroce_more_lanes *more, unsigned int tenant,
		  struct uroce_counters *counters, uint32_t *qp_count)
{
	uroce_lanes_add_counters(lanes_of(more), tenant, counters, qp_count);
}

/*
 * Asks each lane that has QPs for their reports, and returns the number that the answers will have.
 */
static uint32_t
ask_for_reports(struct uroce_lanes *lanes)
{
	struct uroce_lane_notice notice = {UROCE_NOTICE_REPORT};

	pthread_mutex_lock(&lanes->lock);
	notice.value = ++lanes->report_serial;
	for (unsigned int id = 0; id < UROCE_SHM_LANES; id++) {
		struct uroce_program_lane *lane = lanes->by_id[id];

		/* A lane that has not answered the last request is stopped, and gets no more. */
		if (lane != NULL && lane->page->qp_count != 0 &&
		    (lane->report_wanted == 0 || lane->report_wanted == lane->page->reported) &&
		    uroce_message_send(lane->client->socket, &notice, sizeof(notice), NULL))
			lane->report_wanted = notice.value;
	}
	pthread_mutex_unlock(&lanes->lock);
	return notice.value;
}

static bool
all_have_reported(struct uroce_lanes *lanes, uint32_t serial)
{
	unsigned int id = 0;

	pthread_mutex_lock(&lanes->lock);
	while (id < UROCE_SHM_LANES &&
	       (lanes->by_id[id] == NULL || lanes->by_id[id]->report_wanted != serial ||
		lanes->by_id[id]->page->reported == serial))
		id++;
	pthread_mutex_unlock(&lanes->lock);
	return id == UROCE_SHM_LANES;
}

/* Returns false if the lane has ended, has not answered, or has no such report. */
static bool
copy_report(struct uroce_lanes *lanes, unsigned int id, uint32_t serial, uint32_t index,
	    struct uroce_qp_report *report)
{
	const struct uroce_program_lane *lane;
	bool found;

	pthread_mutex_lock(&lanes->lock);
	lane = lanes->by_id[id];
	found = lane != NULL && (int32_t)(lane->page->reported - serial) >= 0 &&
		index < UROCE_MIN(lane->page->report_count, UROCE_DIM(lane->page->reports)) &&
		index < (uint32_t)lane->block_count * UROCE_QPN_BLOCK;
	if (found) {
		*report = lane->page->reports[index];
		uroce_lane_adopt_report(lane, report);
	}
	pthread_mutex_unlock(&lanes->lock);
	return found;
}

static void
visit_for_collector(struct uroce_more_lanes *more, uroce_qp_report_fn *visit, void *arg)
{
	struct uroce_lanes *lanes = lanes_of(more);
	uint64_t give_up_ns = uroce_system_ns(CLOCK_MONOTONIC) + REPORT_WAIT_NS;
	uint32_t serial = ask_for_reports(lanes);
	struct uroce_qp_report report;

	while (!all_have_reported(lanes, serial) && uroce_system_ns(CLOCK_MONOTONIC) < give_up_ns)
		usleep(REPORT_NAP_US);
	for (unsigned int id = 0; id < UROCE_SHM_LANES; id++)
		for (uint32_t index = 0; copy_report(lanes, id, serial, index, &report); index++)
			if (!visit(arg, &report))
				return;
}

/* Has `lane->next` hold the lane's oldest captured frame, and returns whether there is one. */
static bool
peek(struct uroce_program_lane *lane)
{
	const int before = offsetof(struct uroce_captured, frame);

	if (lane->next_len == 0) {
		int len = uroce_shm_get(&lane->capture_ring, (uint8_t *)&lane->next,
					before + UROCE_MAX_FRAME);

		lane->next_len = len > before ? len - before : -(len != 0);
		if (len > 0)
			uroce_shm_release(&lane->capture_ring);
	}
	return lane->next_len > 0;
}

/*
 * A frame is in its ring before it is sent, and so before any frame that it causes is given a time.
 * So of the frames that are older than this call, none can be missing its cause.
 */
static unsigned int
capture_up_to(struct uroce_lanes *lanes, unsigned int most)
{
	struct uroce_loop *loop = lanes->port->lcores[0].loop;
	uint64_t until_ns = uroce_system_ns(CLOCK_REALTIME);
	unsigned int count = 0;

	for (; count < most; count++) {
		struct uroce_program_lane *lane, *oldest = NULL;

		LIST_FOREACH(lane, &lanes->captured, captured_link)
			if (peek(lane) &&
			    (oldest == NULL || lane->next.time_ns < oldest->next.time_ns))
				oldest = lane;
		/* A time that is far ahead is rubbish, or from before the clock was set back. */
		if (oldest == NULL || oldest->next.time_ns - until_ns < UROCE_SECOND)
			break;
		uroce_loop_capture_relayed(
			loop, &(struct uroce_frame){oldest->next.frame, oldest->next_len},
			&(struct uroce_relayed){oldest->next.time_ns, oldest->next.missed,
						oldest->next.passes_filter != 0});
		oldest->next_len = 0;
	}
	return count;
}

void
uroce_lanes_capture_all(struct uroce_lanes *lanes)
{
	capture_up_to(lanes, ALL_FRAMES);
}

static void
capture_earlier_frames(struct uroce_loop *loop)
{
	uroce_lanes_capture_all(
		UROCE_CONTAINER_OF(loop->lane->transport.peers, struct uroce_lanes, wire.peers));
}

static void
publish_settings(struct uroce_lanes *lanes, const struct uroce_loop *loop)
{
	struct uroce_lane_settings *settings = &lanes->page->settings;

	memcpy(lanes->captures, loop->captures, sizeof(lanes->captures));
	settings->loss = loop->impairment.conf.faults.loss;
	settings->is_capturing = loop->capturing;
	settings->filter = (struct uroce_capture_filter){0};
	settings->address_count = loop->lane->address_count;
	memcpy(settings->addresses, loop->lane->addresses, sizeof(settings->addresses));
	if (loop->captures[UROCE_CAPTURE_RING] != NULL)
		settings->filter = *uroce_capture_ring_filter(loop->captures[UROCE_CAPTURE_RING]);
	lanes->page->settings_version++;
}

void
uroce_lanes_publish_now(struct uroce_lanes *lanes)
{
	const struct uroce_program_lane *lane;

	publish_settings(lanes, lanes->port->lcores[0].loop);
	LIST_FOREACH(lane, &lanes->captured, captured_link)
		uroce_shm_wake(&lanes->signals[lane->id], UROCE_SHM_WAKE_URGENT);
}

static void
publish_changes(struct uroce_lanes *lanes, const struct uroce_loop *loop)
{
	if (uroce_unlikely(lanes->page->settings.loss != loop->impairment.conf.faults.loss ||
			   memcmp(lanes->captures, loop->captures, sizeof(lanes->captures)) != 0))
		publish_settings(lanes, loop);
	if (uroce_unlikely(lanes->has_groups != (loop->lane->group_count != 0))) {
		lanes->has_groups = !lanes->has_groups;
		uroce_lanes_set_multicast(lanes, UROCE_SHM_DAEMON, lanes->has_groups);
	}
}

unsigned int
uroce_lanes_watch(struct uroce_lanes *lanes)
{
	const struct uroce_loop *loop = lanes->port->lcores[0].loop;

	publish_changes(lanes, loop);
	return loop->capturing ? capture_up_to(lanes, FRAMES_AT_ONCE) : 0;
}

bool
uroce_lanes_listen(struct uroce_lanes *lanes)
{
	struct uroce_program_lane *lane;

	if (lanes->port->lcores[0].loop->capturing)
		LIST_FOREACH(lane, &lanes->captured, captured_link)
			if (lane->next_len > 0 ||
			    (lane->next_len == 0 && !uroce_shm_await_frames(&lane->capture_ring)))
				return false;
	return uroce_shm_listen(&lanes->wire);
}

void
uroce_lanes_watch_init(struct uroce_lanes *lanes)
{
	struct uroce_engine *engine = lanes->port->engine;

	lanes->for_collector = (struct uroce_more_lanes){add_for_collector, visit_for_collector};
	engine->collector.more = &lanes->for_collector;
	engine->lcores[0].loop.capture_relayed = capture_earlier_frames;
	publish_settings(lanes, &engine->lcores[0].loop);
}
