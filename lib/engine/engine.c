/* SPDX-License-Identifier: BSD-3-Clause */

/* Setting an engine up and taking it down. */
#include <rte_cycles.h>
#include <rte_launch.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "drivers/mbuf_ring.h"
#include "engine/monitor.h"
#include "engine/telemetry.h"
#include "engine/worker.h"

static int
check_conf(const struct uroce_engine_conf *conf)
{
	const double chances[] = {conf->loss, conf->reorder, conf->duplicate, conf->corrupt};

	for (size_t i = 0; i < RTE_DIM(chances); i++)
		if (!(chances[i] >= 0 && chances[i] <= 1))
			return uroce_fail(EINVAL, "a fault's chance is from 0 to 1, not %g",
					  chances[i]);
	if (conf->dscp > UROCE_MAX_DSCP || conf->priority > UROCE_MAX_PRIORITY)
		return uroce_fail(EINVAL,
				  "the DSCP is 0 to %d and the priority 0 to %d, not %u and %u",
				  UROCE_MAX_DSCP, UROCE_MAX_PRIORITY, conf->dscp, conf->priority);
	if (rte_lcore_count() == 0)
		return uroce_fail(
			ENODEV,
			"DPDK is not running: call uroce_eal_init() or rte_eal_init() first");
	if (conf->lcore_count > UROCE_MAX_LANES)
		return uroce_fail(EINVAL, "an engine runs on at most %d lcores, not %u",
				  UROCE_MAX_LANES, conf->lcore_count);
	if (conf->lcore_count == 0 && rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() != 0)
		return uroce_fail(ENOSPC, "DPDK has no lcore number left for this thread");
	return 0;
}

static uint32_t
system_random(void *arg)
{
	uint32_t value;

	/* Only the first moments after boot can make this wait, and only a signal can make it fail.
	 */
	while (getrandom(&value, sizeof(value), 0) != sizeof(value))
		RTE_VERIFY(errno == EINTR);
	return value;
}

static int
resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_port_resolve(arg, source, dest, mac);
}

/* As many as can be in flight at once, so that the data path never finds the pool empty. */
static unsigned int
buffers_needed(unsigned int workers, const struct uroce_engine_conf *conf)
{
	unsigned int each = 2 * UROCE_BURST + UROCE_OUTLET_SIZE +
			    (conf->delay_us != 0 ? UROCE_DELAYED_FRAMES : 0);

	return workers * (each + workers * (UROCE_HANDOVER_RING + UROCE_OUTLET_SIZE));
}

static int
read_tuning(const struct uroce_engine *engine, const struct uroce_engine_conf *conf,
	    struct uroce_tuning *tuning)
{
	const struct uroce_port *port = engine->port;
	char *text;
	int error;

	/*
	 * Shared memory loses nothing and pushes back by itself. Its round trip is all queue and no
	 * path, and a peer that is silent there has only lost its CPU.
	 */
	if (asprintf(&text, "%s %s %s", port->slow_path == NULL ? "max_inflight_kb=4096" : "",
		     port->slow_path == NULL && !engine->impaired ? "early_retry=1" : "",
		     conf->tuning != NULL ? conf->tuning : "") < 0)
		return uroce_fail(ENOMEM, "no memory for the settings");
	error = uroce_tuning_parse(text, tuning);
	free(text);
	if (port->link_mbps != 0)
		tuning->link_mbps = port->link_mbps;
	return error;
}

static int
open_device(struct uroce_engine *engine, const struct uroce_engine_conf *conf)
{
	struct uroce_device_conf device = {
		.lanes = engine->worker_count,
		.restart_resumed_reads = conf->restart_resumed_reads,
		.dscp = conf->dscp,
		.priority = conf->priority,
		.random = system_random,
		.resolve = resolve,
	};

	engine->port =
		uroce_port_open(conf, engine->worker_count,
				buffers_needed(engine->worker_count, conf) + engine->spare_buffers);
	if (engine->port == NULL)
		return errno;
	if (read_tuning(engine, conf, &device.tuning) != 0)
		return errno;
	memcpy(device.mac, engine->port->mac, UROCE_MAC_LEN);
	memcpy(device.addresses, engine->port->addresses, sizeof(device.addresses));
	device.address_count = engine->port->address_count;
	device.faces_rnics = engine->port->slow_path != NULL;
	device.mtu = engine->port->mtu;
	device.arg = engine->port;
	engine->device = uroce_device_create(&device);
	return engine->device != NULL ? 0 : errno;
}

static int
init_worker(struct uroce_engine *engine, const struct uroce_engine_conf *conf, unsigned int index)
{
	unsigned int lcore = conf->lcore_count != 0 ? conf->lcores[index] : rte_lcore_id();
	struct uroce_worker *worker = &engine->workers[index];

	if (lcore >= RTE_MAX_LCORE || rte_eal_lcore_role(lcore) == ROLE_OFF ||
	    engine->by_lcore[lcore] != NULL)
		return uroce_fail(EINVAL, "lcore %u is not one of EAL's, or is named twice", lcore);
	engine->by_lcore[lcore] = worker;
	worker->engine = engine;
	worker->lane = &engine->device->lanes[index];
	worker->lane->transport.on_failure = uroce_worker_log_failure;
	worker->lane->transport.owner = worker;
	worker->lane->transport.lossless = engine->port->slow_path == NULL && !engine->impaired;
	worker->index = index;
	worker->lcore = lcore;
	worker->has_queue = index < engine->port->queues;
	worker->slow_frames = index == 0 ? engine->port->slow_frames : NULL;
	worker->impairment.faults =
		(struct uroce_faults){conf->loss, conf->reorder, conf->duplicate, conf->corrupt};
	worker->impairment.delay_ns = conf->delay_us * UROCE_US;
	worker->impairment.rng.state = conf->fault_seed * UROCE_MAX_LANES + index;

	if (rte_pktmbuf_alloc_bulk(engine->port->pool, worker->buffers.mbufs, UROCE_BURST) != 0)
		return uroce_fail(ENOMEM, "no packet buffers for lcore %u", lcore);
	for (unsigned int i = 0; i < UROCE_BURST; i++)
		worker->buffers.frames[i].data =
			rte_pktmbuf_mtod(worker->buffers.mbufs[i], uint8_t *);
	if (!worker->has_queue && (worker->to_wire.ring = worker->outbox =
					   uroce_mbuf_ring_create(UROCE_HANDOVER_RING)) == NULL)
		return ENOMEM;
	for (unsigned int from = 0; from < engine->worker_count; from++)
		if (from != index &&
		    (engine->workers[from].to_worker[index].ring = worker->inbox[from] =
			     uroce_mbuf_ring_create(UROCE_HANDOVER_RING)) == NULL)
			return ENOMEM;
	return 0;
}

static void
free_worker(struct uroce_worker *worker)
{
	uroce_worker_free_buffers(worker);
	rte_pktmbuf_free_bulk(worker->to_wire.mbufs, worker->to_wire.count);
	uroce_impairment_clear(&worker->impairment);
	uroce_mirror_close(worker->mirror);
	uroce_mbuf_ring_free(worker->outbox);
	for (unsigned int i = 0; i < UROCE_MAX_LANES; i++) {
		rte_pktmbuf_free_bulk(worker->to_worker[i].mbufs, worker->to_worker[i].count);
		uroce_mbuf_ring_free(worker->inbox[i]);
	}
}

static int
run_lcore(void *arg)
{
	struct uroce_engine *engine = arg;

	while (!atomic_load_explicit(&engine->stopping, memory_order_relaxed))
		uroce_engine_poll(engine);
	/* EAL orders this lcore's end before the wait for it too, but where no sanitizer can see.
	 */
	atomic_store_explicit(&uroce_worker_self(engine)->stopped, true, memory_order_release);
	return 0;
}

static int
launch(struct uroce_worker *worker)
{
	if (worker->lcore == rte_lcore_id())
		return 0;
	if (worker->lcore == rte_get_main_lcore() ||
	    rte_eal_lcore_role(worker->lcore) != ROLE_RTE ||
	    rte_eal_remote_launch(run_lcore, worker->engine, worker->lcore) != 0)
		return uroce_fail(EBUSY, "lcore %u is not an idle worker lcore", worker->lcore);
	worker->launched = true;
	return 0;
}

static int
start_capture(struct uroce_engine *engine, const char *path)
{
	FILE *file = fopen(path, "we");

	if (file == NULL)
		return uroce_fail(errno, "cannot write %s: %s", path, strerror(errno));
	engine->pcap = uroce_pcap_file_open(file);
	return engine->pcap != NULL ? 0 : errno;
}

static int
start(struct uroce_engine *engine, const struct uroce_engine_conf *conf)
{
	int error;

	engine->impaired =
		conf->loss + conf->reorder + conf->duplicate + conf->corrupt + conf->delay_us > 0;
	error = open_device(engine, conf);

	engine->ns_per_cycle = (UROCE_SECOND << 32) / rte_get_tsc_hz();
	/* A little in the past, in case another CPU's counter is behind this one's. */
	engine->first_cycle = rte_rdtsc() - rte_get_tsc_hz();
	engine->yield_when_idle = conf->yield_when_idle;
	snprintf(engine->port_name, sizeof(engine->port_name), "%s",
		 conf->port != NULL ? conf->port : "local");
	for (unsigned int i = 0; error == 0 && i < engine->worker_count; i++)
		error = init_worker(engine, conf, i);
	if (error == 0 && conf->pcap != NULL)
		error = start_capture(engine, conf->pcap);
	for (unsigned int i = 0; error == 0 && !conf->polled_by_program && i < engine->worker_count;
	     i++)
		error = launch(&engine->workers[i]);
	if (error == 0 && !conf->unmonitored && (error = uroce_monitor_start(engine)) == 0)
		uroce_telemetry_add(engine);
	return error;
}

static struct uroce_engine *
create(const struct uroce_engine_conf *conf, size_t size, unsigned int spare_buffers)
{
	struct uroce_engine_conf whole = {0};
	struct uroce_engine *engine;
	unsigned int workers;
	size_t bytes;
	int error;

	if (size > sizeof(whole))
		return uroce_fail_null(EINVAL, "the program was built for a later uroce than %s",
				       UROCE_VERSION);
	/* The two libraries share the layout of every object. */
	if (strcmp(uroce_version(), UROCE_VERSION) != 0)
		return uroce_fail_null(
			EPROTO,
			"liburoce is %s, and liburoce-engine %s: install both from one release",
			uroce_version(), UROCE_VERSION);
	memcpy(&whole, conf, size);
	if (check_conf(&whole) != 0)
		return NULL;
	workers = UROCE_MAX(whole.lcore_count, 1);
	bytes = sizeof(*engine) + workers * sizeof(struct uroce_worker);
	engine = aligned_alloc(alignof(struct uroce_engine), bytes);
	if (engine == NULL)
		return uroce_fail_null(ENOMEM, "no memory for an engine");
	memset(engine, 0, bytes);
	engine->worker_count = workers;
	engine->spare_buffers = spare_buffers;
	/* Without one, nobody may sleep on it; the daemon checks. */
	engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	error = start(engine, &whole);
	engine->started = error == 0;
	if (engine->started)
		return engine;
	uroce_engine_destroy(engine);
	errno = error;
	return NULL;
}

struct uroce_engine *
uroce_engine_create_sized(const struct uroce_engine_conf *conf, size_t size)
{
	return create(conf, size, 0);
}

struct uroce_engine *
uroce_engine_create_with_spare(const struct uroce_engine_conf *conf, unsigned int spare_buffers)
{
	return create(conf, sizeof(*conf), spare_buffers);
}

const char *
uroce_engine_notice(const struct uroce_engine *engine)
{
	return engine->port->notice;
}

static bool
has_frames(const struct uroce_worker *worker)
{
	return worker->to_wire.count != 0 || worker->impairment.head != worker->impairment.tail ||
	       uroce_lane_has_output(worker->lane) ||
	       (worker->outbox != NULL && !rte_ring_empty(worker->outbox));
}

/* Sends the ACKs of the last QPs. A port that is stuck drops them after its usual wait. */
static void
send_the_rest(struct uroce_engine *engine)
{
	for (bool more = engine->started && uroce_port_is_up(engine->port); more;) {
		more = false;
		for (unsigned int i = 0; i < engine->worker_count; i++) {
			more = more || has_frames(&engine->workers[i]);
			uroce_worker_send(&engine->workers[i]);
		}
	}
}

int
uroce_engine_destroy(struct uroce_engine *engine)
{
	int error = 0;

	if (engine->contexts != 0)
		return uroce_fail(EBUSY, "%u contexts are still open", engine->contexts);
	engine->stopping = true;
	if (engine->monitor != NULL) {
		uroce_telemetry_remove(engine);
		uroce_monitor_stop(engine->monitor);
	}
	for (unsigned int i = 0; i < engine->worker_count; i++) {
		if (!engine->workers[i].launched)
			continue;
		while (!atomic_load_explicit(&engine->workers[i].stopped, memory_order_acquire))
			sched_yield();
		rte_eal_wait_lcore(engine->workers[i].lcore);
	}
	send_the_rest(engine);
	for (unsigned int i = 0; i < engine->worker_count; i++)
		free_worker(&engine->workers[i]);
	if (engine->pcap != NULL)
		error = uroce_pcap_file_close(engine->pcap);
	if (engine->device != NULL)
		uroce_device_destroy(engine->device);
	if (engine->port != NULL)
		uroce_port_close(engine->port);
	if (engine->wake_fd >= 0)
		close(engine->wake_fd);
	free(engine);
	return error;
}
