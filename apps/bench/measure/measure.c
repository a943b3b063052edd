/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/measure.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/limits.h"
#include "bench/measure/side.h"
#include "bench/measure/timing.h"

bool
workload_is_valid(const struct workload *load)
{
	return load->op <= OP_FAA && load->transport <= TRANSPORT_UD &&
	       load->size <= UROCE_MAX_MESSAGE && load->mtu >= 256 && load->mtu <= UROCE_MAX_MTU &&
	       load->qps <= UROCE_MAX_QP && load->idle_qps <= UROCE_MAX_QP &&
	       load->chain <= WORKLOAD_MAX_CHAIN && load->background == 0 &&
	       (!workload_is_atomic(load) || load->size == sizeof(uint64_t)) &&
	       !(load->latency && load->op == OP_WRITE && load->size == 0);
}

struct result
measure_combine(const struct workload *load, const struct result *sides)
{
	struct result result = sides[ROLE_CLIENT];

	result_merge(&result, &sides[ROLE_SERVER]);
	if (result.messages == 0)
		result.violation = "no message arrived";
	if (!load->latency)
		result_set_rates(&result, load->size);
	return result;
}

struct child {
	struct side side;
	int server_cpu;
	int sockets[ROLES]; /* the two ends of the control connection */
};

static void
run_side(void *arg)
{
	static side_fn *const stacks[] = {[STACK_UROCE] = rdma_side,
					  [STACK_BARE_PORT] = bare_port_side,
					  [STACK_BARE_RING] = bare_ring_side,
					  [STACK_TCP] = tcp_side,
					  [STACK_KV] = kv_side,
					  [STACK_MEMCACHED] = memcached_side,
					  [STACK_SINGLE_CORE] = single_core_side,
					  [STACK_COPY] = copy_side,
					  [STACK_NVME] = nvme_side,
					  [STACK_POLLED_TCP] = tcp_side};
	struct child *child = arg;
	struct side *side = &child->side;

	close(child->sockets[side->role == ROLE_CLIENT ? ROLE_SERVER : ROLE_CLIENT]);
	side_use_socket(side, child->sockets[side->role]);
	if (side->load->takes_distance && side->role == ROLE_CLIENT)
		run_take_distances(child->server_cpu, side->result);
	stacks[side->load->stack](side);
}

static int
start_sides(struct launcher *launcher, const struct workload *load)
{
	struct child child = {
		{.load = load,
		 .shares_cpu = launcher->cpus[ROLE_CLIENT] == launcher->cpus[ROLE_SERVER],
		 .port = launcher->port},
		launcher->cpus[ROLE_SERVER]};
	char shm_port[sizeof(launcher->port)];
	int error = 0;

	snprintf(shm_port, sizeof(shm_port), "shm%s", strchr(launcher->port, ':'));
	if (load->wire == WIRE_SHM)
		child.side.port = shm_port;
	if (load->stack == STACK_BARE_RING)
		child.side.shared = mmap(NULL, bare_ring_bytes, PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (child.side.shared == MAP_FAILED ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, child.sockets) != 0)
		return uroce_fail(errno, "cannot prepare the two processes: %s", strerror(errno));
	for (enum role role = 0; error == 0 && role < ROLES; role++) {
		child.side.role = role;
		child.side.result = &launcher->results[role];
		error = launcher_start(launcher, role, run_side, &child);
	}
	close(child.sockets[ROLE_CLIENT]);
	close(child.sockets[ROLE_SERVER]);
	if (child.side.shared != NULL)
		munmap(child.side.shared, bare_ring_bytes);
	return error;
}

int
measure(const struct workload *load, struct result *result)
{
	struct launcher launcher;
	int error = launcher_open(&launcher);

	if (error != 0)
		return error;
	if ((error = start_sides(&launcher, load)) == 0 && (error = launcher_wait(&launcher)) == 0)
		*result = measure_combine(load, launcher.results);
	launcher_close(&launcher);
	return error;
}

int
measure_verified(const struct workload *load, struct result *result)
{
	int error = measure(load, result);

	if (error == 0 && result->violation != NULL)
		return uroce_fail(EIO, "%s", result->violation);
	return error;
}

int
measure_metric(const struct workload *load, enum metric metric, double *value)
{
	struct result result;
	int error = measure_verified(load, &result);

	if (error == 0)
		*value = result.metrics[metric];
	return error;
}
