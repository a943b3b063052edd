/* SPDX-License-Identifier: BSD-3-Clause */

/* A store's server and its client, as the two sides of a measurement. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/measure/dataset.h"
#include "bench/measure/rdma.h"

/* Room for the updates in flight, each of which needs one more block of the heap. */
#define SPARE_BYTES (8 << 20)

static double
resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[64] = "", *second;

	if (file == NULL)
		return NAN;
	second = fgets(text, sizeof(text), file) != NULL ? strchr(text, ' ') : NULL;
	fclose(file);
	return second != NULL ? strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) : NAN;
}

/*
 * Serves until the client sends a control message. If `is_timed`, returns the share of the time
 * that went on passes with work.
 */
static double
serve(struct rdma *rdma, struct uroce_kv_server *server, bool is_timed)
{
	uint64_t start_ns = clock_ns(), last_ns = start_ns, busy_ns = 0;
	char word;

	while (!side_has_message(rdma->side)) {
		unsigned int passed = uroce_engine_poll(rdma->engine);
		int served = uroce_kv_server_poll(server);

		side_require(served >= 0, "serve");
		if (is_timed) {
			uint64_t now_ns = clock_ns();

			busy_ns += passed + served != 0 ? now_ns - last_ns : 0;
			last_ns = now_ns;
		}
	}
	side_receive(rdma->side, &word, sizeof(word));
	return is_timed ? (double)busy_ns / (double)(last_ns - start_ns) : NAN;
}

static void
run_server(struct rdma *rdma, struct uroce_fabric *fabric)
{
	const struct workload *load = rdma->load;
	struct result *result = rdma->side->result;
	size_t block = uroce_round_up_pow2(UROCE_MAX(load->size, UROCE_CACHE_LINE));
	double before = resident_bytes();
	struct uroce_kv_store *store = uroce_kv_store_create(&(struct uroce_kv_store_conf){
		load->kv.keys, (load->size > 32 ? load->kv.keys * block : 0) + SPARE_BYTES});
	struct uroce_kv_server *server;

	side_require(store != NULL, "make the store");
	server = uroce_kv_server_create(
		fabric, store,
		&(struct uroce_rpc_server_conf){UROCE_KV_PORT,
						.receive_size = load->kv.receive_size});
	side_require(server != NULL, "start the server");
	side_barrier(rdma->side);
	serve(rdma, server, false);
	result->metrics[METRIC_BYTES_PER_KEY] = (resident_bytes() - before) / (double)load->kv.keys;
	/*
	 * With one operation in flight the latency is measured, and reading the clock would add to
	 * it.
	 */
	result->metrics[METRIC_SERVER_BUSY] = serve(rdma, server, load->kv.inflight > 1);
	uroce_kv_server_destroy(server);
	uroce_kv_store_destroy(store);
}

static void
tell_server(void *side)
{
	side_send(side, "", 1);
}

static void
run_client(struct rdma *rdma, struct uroce_fabric *fabric)
{
	const struct kv_load *kv = &rdma->load->kv;
	struct uroce_kv_client *client = uroce_kv_client_create(
		fabric,
		&(struct uroce_rpc_client_conf){LAUNCHER_SERVER_ADDRESS, .transport = kv->transport,
						kv->inflight, kv->timeout_ms});
	struct kv_target target = {fabric, &client, 1, .on_loaded = tell_server, .arg = rdma->side};

	side_require(client != NULL, "make the client");
	side_barrier(rdma->side);
	kv_run_client(rdma->load, &target, rdma->side->result);
	tell_server(rdma->side);
	uroce_kv_client_destroy(client);
}

void
kv_side(struct side *side)
{
	struct rdma rdma = {.side = side, .load = side->load};
	struct uroce_fabric *fabric;

	rdma_open_link(&rdma);
	side_require((fabric = uroce_fabric_open(rdma.context)) != NULL, "open a fabric");
	(side->role == ROLE_CLIENT ? run_client : run_server)(&rdma, fabric);
	uroce_fabric_close(fabric);
	rdma_close_engine(&rdma);
}
