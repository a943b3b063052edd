/* SPDX-License-Identifier: BSD-3-Clause */

/* The sink: QPs for a generator to send to, on memory that is checked afterwards. */
#include <inttypes.h>
#include <stdalign.h>
#include <unistd.h>

#include "base/error.h"
#include "common/cli.h"
#include "common/clock.h"
#include "pktgen/pktgen.h"

#define RECEIVE_BYTES (64 << 20)
#define MAX_RECEIVES 8192
#define POLL_BATCH 32
#define GRH_LEN 40
#define UNTOUCHED 0x5a
#define REGION_BYTES (PKTGEN_DATA_BYTES + PKTGEN_GUARD_BYTES)
/* The region has unregistered memory on both sides. */
#define MEMORY_BYTES (REGION_BYTES + 2 * (size_t)PKTGEN_GUARD_BYTES)

struct sink {
	struct pktgen_conf *conf;
	struct uroce_fabric *fabric;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	struct uroce_pages receives;
	uint32_t receive_count, stride;
	uint64_t messages, wrong;
	alignas(8) uint8_t memory[MEMORY_BYTES];
};

static void
require(bool done)
{
	if (!done)
		exit(cli_failure("%s", uroce_last_error()));
}

static void
post_receive(const struct sink *sink, uint64_t index)
{
	struct ibv_sge sge = {(uintptr_t)sink->receives.bytes + index * sink->stride, sink->stride,
			      sink->receives.mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *bad;

	require(ibv_post_srq_recv(sink->srq, &wr, &bad) == 0);
}

static void
prepare_memory(struct sink *sink)
{
	const struct pktgen_conf *conf = sink->conf;
	struct uroce_fabric *fabric = sink->fabric;
	uint32_t largest = conf->mtu;

	for (unsigned int i = 0; i < conf->size_count; i++)
		largest = UROCE_MAX(largest, conf->sizes[i].bytes);
	sink->stride = uroce_align_up(GRH_LEN + largest, UROCE_CACHE_LINE);
	sink->receive_count = UROCE_MIN(RECEIVE_BYTES / sink->stride, MAX_RECEIVES);
	memset(sink->memory, UNTOUCHED, sizeof(sink->memory));
	require((sink->mr =
			 uroce_reg_mr(fabric->pd, sink->memory + PKTGEN_GUARD_BYTES, REGION_BYTES,
				      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) != NULL);
	require(uroce_pages_map(fabric, &sink->receives, (size_t)sink->receive_count * sink->stride,
				IBV_ACCESS_LOCAL_WRITE, true) == 0);
	require((sink->cq = uroce_create_cq(fabric->context, MAX_RECEIVES, NULL, NULL, 0)) != NULL);
	require((sink->srq = uroce_create_srq(
			 fabric->pd,
			 &(struct ibv_srq_init_attr){.attr = {sink->receive_count, 1}})) != NULL);
	for (uint32_t i = 0; i < sink->receive_count; i++)
		post_receive(sink, i);
}

static int
nearest_gid(const struct sink *sink)
{
	struct uroce_address addresses[UROCE_MAX_GIDS] = {0};
	uint32_t count = 0;
	int index;

	while (count < UROCE_MAX_GIDS &&
	       uroce_query_gid(sink->fabric->context, 1, (int)count, &addresses[count].gid) == 0 &&
	       !uroce_gid_is_unspecified(&addresses[count].gid))
		count++;
	index = uroce_address_nearest(addresses, count, &sink->conf->path.dest);
	if (index < 0)
		exit(cli_failure("the port has no address of the kind of %s",
				 uroce_gid_text(&sink->conf->path.dest).text));
	return index;
}

/* Returns the local endpoint of the last QP. */
static struct uroce_endpoint
create_qps(const struct sink *sink)
{
	struct pktgen_conf *conf = sink->conf;
	enum ibv_qp_type type = conf->service == UROCE_RC   ? IBV_QPT_RC
				: conf->service == UROCE_UC ? IBV_QPT_UC
							    : IBV_QPT_UD;
	struct uroce_endpoint local = {0},
			      remote = {conf->path.dest, PKTGEN_SOURCE_QPN, conf->psn,
					.mtu = IBV_MTU_256 + __builtin_ctz(conf->mtu / 256),
					.rd_atomic = 1};
	int gid_index = nearest_gid(sink);

	for (uint32_t i = 0; i < conf->qp_count; i++) {
		struct ibv_qp *qp = uroce_create_qp(sink->fabric->pd,
						    &(struct ibv_qp_init_attr){.send_cq = sink->cq,
									       .recv_cq = sink->cq,
									       .srq = sink->srq,
									       .qp_type = type});

		require(qp != NULL && uroce_query_endpoint(qp, gid_index, &local) == 0 &&
			uroce_connect_qp(qp, &local, &remote) == 0);
		conf->qpns[i] = qp->qp_num;
	}
	local.mtu = UROCE_MIN(local.mtu, remote.mtu);
	return local;
}

static void
announce(const struct sink *sink, const struct uroce_endpoint *local)
{
	const struct pktgen_conf *conf = sink->conf;

	fprintf(stderr,
		"uroce pktgen: the sink is ready for: --to %s --transport %s --mtu %u --psn %u "
		"--rkey %#x --va %p --qpn ",
		uroce_gid_text(&local->gid).text,
		conf->service == UROCE_RC   ? "rc"
		: conf->service == UROCE_UC ? "uc"
					    : "ud",
		128U << local->mtu, conf->psn, sink->mr->rkey, sink->mr->addr);
	for (uint32_t first = 0, last; first < conf->qp_count; first = last + 1) {
		for (last = first;
		     last + 1 < conf->qp_count && conf->qpns[last + 1] == conf->qpns[last] + 1;)
			last++;
		fprintf(stderr, "%s%#x", first != 0 ? "," : "", conf->qpns[first]);
		if (last != first)
			fprintf(stderr, "-%#x", conf->qpns[last]);
	}
	fputc('\n', stderr);
}

/* Checks the SENDs that have arrived, and returns whether there were any. */
static bool
take_messages(struct sink *sink)
{
	uint32_t grh_len = sink->conf->service == UROCE_UD ? GRH_LEN : 0;
	struct ibv_wc wcs[POLL_BATCH];
	int count = ibv_poll_cq(sink->cq, POLL_BATCH, wcs);

	if (count < 0)
		exit(cli_failure("the device is gone"));
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		uint8_t *message = sink->receives.bytes + wc->wr_id * sink->stride + grh_len;

		if (wc->status == IBV_WC_SUCCESS) {
			sink->messages++;
			sink->wrong += !pattern_matches(message, wc->byte_len - grh_len, 0);
			message[0] ^= 1; /* so that old data cannot pass the next check */
		}
		post_receive(sink, wc->wr_id);
	}
	return count != 0;
}

/*
 * Each byte must be untouched or, in the data part, the pattern's. Returns how many were written.
 */
static uint64_t
check_memory(struct sink *sink, bool *guard_untouched)
{
	static uint8_t pattern[PKTGEN_DATA_BYTES];
	uint64_t written = 0;

	pattern_fill(pattern, sizeof(pattern), 0);
	*guard_untouched = true;
	for (size_t i = 0; i < MEMORY_BYTES; i++) {
		size_t at = i - PKTGEN_GUARD_BYTES;

		if (sink->memory[i] == UNTOUCHED)
			continue;
		written++;
		if (at >= PKTGEN_DATA_BYTES)
			*guard_untouched = false;
		else
			sink->wrong += sink->memory[i] != pattern[at];
	}
	return written;
}

/* The QPs and their memory are freed when the process ends. */
int
pktgen_sink(struct pktgen_conf *conf)
{
	static struct sink sink;
	struct uroce_endpoint local;
	uint64_t written, until_ns;
	bool guard_untouched;

	sink.conf = conf;
	backend_open(&conf->backend, false);
	require((sink.fabric = backend_open_fabric(&conf->backend, 0)) != NULL);
	prepare_memory(&sink);
	local = create_qps(&sink);
	announce(&sink, &local);
	for (until_ns = clock_ns() + (uint64_t)(conf->seconds * 1e9);
	     !cli_stop && clock_ns() < until_ns;) {
		sink.fabric->progress(sink.fabric);
		if (!take_messages(&sink) && conf->backend.engine == NULL)
			usleep(100);
	}
	/*
	 * Take the messages that have already arrived. The limit keeps a flood from prolonging
	 * that.
	 */
	for (int left = MAX_RECEIVES / POLL_BATCH; left != 0 && take_messages(&sink);)
		left--;
	require(uroce_dereg_mr(sink.mr) == 0);
	written = check_memory(&sink, &guard_untouched);
	if (conf->json)
		cli_print_json(json_pack("{sI sI sb sb}", "messages_received",
					 (json_int_t)sink.messages, "bytes_changed",
					 (json_int_t)written, "guard_untouched", guard_untouched,
					 "verified", guard_untouched && sink.wrong == 0));
	else
		printf("%" PRIu64 " messages received, and %" PRIu64
		       " bytes changed by WRITEs: %s, and the guard is %s\n",
		       sink.messages, written, sink.wrong == 0 ? "all are right" : "SOME ARE WRONG",
		       guard_untouched ? "untouched" : "DAMAGED");
	return guard_untouched && sink.wrong == 0 ? CLI_DONE : CLI_FAILED;
}
