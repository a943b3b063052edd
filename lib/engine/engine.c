/* SPDX-License-Identifier: BSD-3-Clause */

/* Setting an engine up, running its lcores, and taking it down. */
#include "engine/engine.h"

#include <rte_launch.h>
#include <sched.h>

#include "engine/log.h"
#include "engine/telemetry.h"
#include "host/random.h"
#include "loop/capture_file.h"
#include "monitor/monitor.h"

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

static int
resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
	uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_port_resolve(arg, source, dest, mac);
}

static struct uroce_impairment_conf
impairment_of(const struct uroce_engine_conf *conf)
{
	return (struct uroce_impairment_conf){
		{conf->loss, conf->reorder, conf->duplicate, conf->corrupt},
		conf->delay_us * UROCE_US,
		conf->fault_seed};
}

static int
read_tuning(const struct uroce_port *port, const struct uroce_engine_conf *conf,
	    struct uroce_tuning *tuning)
{
	struct uroce_impairment_conf impairment = impairment_of(conf);
	bool in_memory = !uroce_port_is_network(port);
	char *text;
	int error;

	/*
	 * A wire in memory has other defaults. It slows a sender down by itself, and its round trip
	 * is all queueing, so the send window can be large. Unless faults were asked for, it also
	 * loses nothing, and a silent peer has only lost its CPU. So early retries wait for a loss.
	 */
	if (asprintf(&text, "%s %s %s", in_memory ? "max_inflight_kb=4096" : "",
		     in_memory && !uroce_impairment_is_active(&impairment) ? "early_retry=1" : "",
		     conf->tuning != NULL ? conf->tuning : "") < 0)
		return uroce_fail(ENOMEM, "no memory for the settings");
	error = (in_memory ? uroce_tuning_parse_in_memory : uroce_tuning_parse)(text, tuning);
	free(text);
	if (port->link_mbps != 0)
		tuning->link_mbps = port->link_mbps;
	return error;
}

static int
create_device(struct uroce_engine *engine, const struct uroce_engine_conf *conf,
	      const struct uroce_engine_extras *extras)
{
	struct uroce_port *port = engine->port;
	struct uroce_device_conf device = {
		.address_count = port->address_count,
		.mtu = port->mtu,
		.dscp = conf->dscp,
		.priority = conf->priority,
		.lanes = engine->lcore_count,
		.number = extras->number,
		.lab_hosts = extras->lab_hosts,
		.qos = extras->qos,
		.has_all_loopback = port->driver == &uroce_driver_local && extras->lab_hosts == 0,
		.faces_rnics = uroce_port_is_network(port),
		.restart_resumed_reads = conf->restart_resumed_reads,
		.random = uroce_system_random,
		.resolve = resolve,
		.arg = port,
	};

	if (read_tuning(port, conf, &device.tuning) != 0)
		return errno;
	port->takes_pfc = extras->qos.has_classes;
	memcpy(device.mac, port->mac, UROCE_MAC_LEN);
	memcpy(device.addresses, port->addresses, sizeof(device.addresses));
	engine->device = uroce_device_create(&device);
	return engine->device != NULL ? 0 : errno;
}

static int
open_port(struct uroce_engine *engine, const struct uroce_engine_conf *conf,
	  unsigned int spare_buffers)
{
	unsigned int lanes = engine->lcore_count;

	snprintf(engine->port_name, sizeof(engine->port_name), "%s",
		 conf->port != NULL ? conf->port : "local");
	engine->port = uroce_port_open(
		conf, lanes, uroce_port_wires_buffers(lanes, conf->delay_us != 0) + spare_buffers);
	if (engine->port == NULL ||
	    (engine->wires = uroce_port_wires_create(engine->port, lanes)) == NULL)
		return errno;
	return 0;
}

static void
describe_port(void *arg, struct uroce_snapshot *snapshot)
{
	const struct uroce_engine *engine = arg;
	struct uroce_port *port = engine->port;

	memcpy(snapshot->port, engine->port_name, sizeof(snapshot->port));
	snapshot->number = engine->device->conf.number;
	snapshot->link_up = uroce_port_is_up(port);
	snapshot->mtu = port->mtu;
	for (uint32_t i = 0; i < port->address_count; i++)
		if (!uroce_address_is_empty(&port->addresses[i]))
			snapshot->addresses[snapshot->address_count++] = port->addresses[i];
	snapshot->port_counters = uroce_port_count(port);
}

static int
init_lcore(struct uroce_engine *engine, const struct uroce_engine_conf *conf, unsigned int index)
{
	unsigned int id = conf->lcore_count != 0 ? conf->lcores[index] : rte_lcore_id();
	unsigned int queues = engine->port->queues;
	struct uroce_engine_lcore *lcore = &engine->lcores[index];
	struct uroce_lane *lane = &engine->device->lanes[index];
	struct uroce_loop_conf loop = {.lane = lane, .impairment = impairment_of(conf)};

	if (id >= RTE_MAX_LCORE || rte_eal_lcore_role(id) == ROLE_OFF || engine->by_id[id] != NULL)
		return uroce_fail(EINVAL, "lcore %u is not one of EAL's, or is named twice", id);
	uroce_port_wire_describe(&engine->wires[index], &loop);
	if (queues != 0 && index >= queues)
		loop.sends_through = &engine->lcores[index % queues].loop;
	uroce_loop_init(&lcore->loop, &loop);
	lcore->engine = engine;
	lcore->id = id;
	engine->by_id[id] = lcore;
	lane->core.on_failure = uroce_log_failure;
	lane->core.owner = lcore;
	uroce_collector_add(&engine->collector, &lcore->loop, id);
	return 0;
}

static int
start_capture(struct uroce_engine *engine, const char *path)
{
	FILE *file = fopen(path, "we");

	if (file == NULL)
		return uroce_fail(errno, "cannot write %s: %s", path, strerror(errno));
	engine->pcap = uroce_capture_file_open(file, false);
	if (engine->pcap == NULL)
		return errno;
	for (unsigned int i = 0; i < engine->lcore_count; i++)
		uroce_loop_set_capture(&engine->lcores[i].loop, UROCE_CAPTURE_FILE, engine->pcap);
	return 0;
}

unsigned int
uroce_engine_poll(struct uroce_engine *engine)
{
	struct uroce_engine_lcore *lcore = uroce_engine_self(engine);
	unsigned int work;

	if (unlikely(lcore == NULL))
		return 0;
	work = uroce_engine_pass(lcore);
	if (unlikely(engine->yield_when_idle) && work == 0)
		sched_yield();
	return work;
}

static int
run_lcore(void *arg)
{
	struct uroce_engine_lcore *lcore = arg;

	while (!atomic_load_explicit(&lcore->loop.stopping, memory_order_relaxed))
		uroce_engine_poll(lcore->engine);
	/* rte_eal_wait_lcore() gives the same ordering, but ThreadSanitizer cannot see into it. */
	atomic_store_explicit(&lcore->stopped, true, memory_order_release);
	return 0;
}

static int
launch(struct uroce_engine_lcore *lcore)
{
	if (lcore->id == rte_lcore_id())
		return 0;
	if (lcore->id == rte_get_main_lcore() || rte_eal_lcore_role(lcore->id) != ROLE_RTE ||
	    rte_eal_remote_launch(run_lcore, lcore, lcore->id) != 0)
		return uroce_fail(EBUSY, "lcore %u is not an idle worker lcore", lcore->id);
	lcore->launched = true;
	return 0;
}

static int
start_monitoring(struct uroce_engine *engine)
{
	engine->monitor = uroce_monitor_start(&engine->collector);
	if (engine->monitor == NULL)
		return errno;
	uroce_telemetry_add(engine);
	return 0;
}

static int
start(struct uroce_engine *engine, const struct uroce_engine_conf *conf,
      const struct uroce_engine_extras *extras)
{
	int error = open_port(engine, conf, extras->spare_buffers);

	if (error == 0)
		error = create_device(engine, conf, extras);
	engine->ns_per_cycle = (UROCE_SECOND << 32) / rte_get_tsc_hz();
	/* A second in the past, in case another CPU's counter is behind this one's. */
	engine->first_cycle = rte_rdtsc() - rte_get_tsc_hz();
	engine->yield_when_idle = conf->yield_when_idle;
	uroce_collector_init(&engine->collector, describe_port, engine);
	for (unsigned int i = 0; error == 0 && i < engine->lcore_count; i++)
		error = init_lcore(engine, conf, i);
	if (error == 0 && conf->pcap != NULL)
		error = start_capture(engine, conf->pcap);
	for (unsigned int i = 0; error == 0 && !conf->polled_by_program && i < engine->lcore_count;
	     i++)
		error = launch(&engine->lcores[i]);
	return error == 0 && !conf->unmonitored ? start_monitoring(engine) : error;
}

/* Ends the engine's threads. It may have been started only in part. */
static void
stop(struct uroce_engine *engine)
{
	for (unsigned int i = 0; i < engine->lcore_count; i++)
		engine->lcores[i].loop.stopping = true;
	if (engine->monitor != NULL) {
		uroce_telemetry_remove(engine);
		uroce_monitor_stop(engine->monitor);
	}
	for (unsigned int i = 0; i < engine->lcore_count; i++) {
		if (!engine->lcores[i].launched)
			continue;
		while (!atomic_load_explicit(&engine->lcores[i].stopped, memory_order_acquire))
			sched_yield();
		rte_eal_wait_lcore(engine->lcores[i].id);
	}
}

/* Frees a stopped engine. Returns 0, or the error of its pcap file. */
static int
release(struct uroce_engine *engine)
{
	int error = engine->pcap != NULL ? uroce_capture_file_close(engine->pcap) : 0;

	for (unsigned int i = 0; i < engine->lcore_count && engine->lcores[i].engine != NULL; i++)
		uroce_loop_fini(&engine->lcores[i].loop);
	if (engine->wires != NULL)
		uroce_port_wires_destroy(engine->wires, engine->lcore_count);
	if (engine->device != NULL)
		uroce_device_destroy(engine->device);
	if (engine->port != NULL)
		uroce_port_close(engine->port);
	free(engine);
	return error;
}

static struct uroce_engine *
create(const struct uroce_engine_conf *conf, size_t size, const struct uroce_engine_extras *extras)
{
	struct uroce_engine_conf whole = {0};
	struct uroce_engine *engine;
	unsigned int lcores;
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
	lcores = UROCE_MAX(whole.lcore_count, 1);
	bytes = sizeof(*engine) + lcores * sizeof(struct uroce_engine_lcore);
	engine = aligned_alloc(alignof(struct uroce_engine), bytes);
	if (engine == NULL)
		return uroce_fail_null(ENOMEM, "no memory for an engine");
	memset(engine, 0, bytes);
	engine->lcore_count = lcores;
	error = start(engine, &whole, extras);
	if (error == 0)
		return engine;
	stop(engine);
	release(engine);
	errno = error;
	return NULL;
}

struct uroce_engine *
uroce_engine_create_sized(const struct uroce_engine_conf *conf, size_t size)
{
	return create(conf, size, &(struct uroce_engine_extras){0});
}

struct uroce_engine *
uroce_engine_create_with(const struct uroce_engine_conf *conf,
			 const struct uroce_engine_extras *extras)
{
	return create(conf, sizeof(*conf), extras);
}

const char *
uroce_engine_notice(const struct uroce_engine *engine)
{
	return engine->port->notice;
}

/* Sends the ACKs of the last QPs. If the port is stuck, they are dropped after the usual wait. */
static void
send_the_rest(struct uroce_engine *engine)
{
	for (bool more = uroce_port_is_up(engine->port); more;) {
		more = false;
		for (unsigned int i = 0; i < engine->lcore_count; i++) {
			struct uroce_loop *loop = &engine->lcores[i].loop;

			more = more || uroce_loop_has_unsent(loop) ||
			       uroce_port_wire_has_unsent(&engine->wires[i]);
			uroce_loop_flush(loop, uroce_engine_now(engine));
		}
	}
}

int
uroce_engine_destroy(struct uroce_engine *engine)
{
	if (engine->contexts != 0)
		return uroce_fail(EBUSY, "%u contexts are still open", engine->contexts);
	stop(engine);
	send_the_rest(engine);
	return release(engine);
}
