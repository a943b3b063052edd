/* SPDX-License-Identifier: BSD-3-Clause */

#include "iwarp_pair.h"

#include <stdio.h>

#include "host/local.h"

#define MUST(condition) \
	((condition) ? (void)0 \
		     : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, uroce_last_error()), \
			abort()))

static uint32_t
not_random(void *arg)
{
	return 0;
}

static void
run_command(void *lane, struct uroce_process *process, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	uroce_lane_execute(lane, process, command, reply);
}

static void
on_output(struct uroce_llp *llp)
{
}

static void
on_end(struct uroce_llp *llp, const uint8_t *bytes, uint32_t len)
{
	struct iwarp_end *end = (struct iwarp_end *)llp;

	MUST(!end->has_ended && len <= UROCE_IWARP_MAX_TERMINATE);
	end->has_ended = true;
	if (len != 0)
		memcpy(end->stream + end->sent, bytes, len);
	end->sent += len;
}

static void
open_end(struct iwarp_pair *pair, struct iwarp_end *end, const struct uroce_mpa_setup *ours,
	 const struct uroce_mpa_setup *theirs)
{
	struct ibv_qp_init_attr attr = {
		.cap = {IWARP_DEPTH, IWARP_DEPTH, IWARP_SGES, IWARP_SGES, 64},
		.qp_type = IBV_QPT_RC};
	struct uroce_mpa_terms terms;

	attr.send_cq = end->send_cq = uroce_create_cq(pair->context, IWARP_DEPTH, NULL, NULL, 0);
	attr.recv_cq = end->recv_cq = uroce_create_cq(pair->context, IWARP_DEPTH, NULL, NULL, 0);
	MUST((end->qp = uroce_create_qp_ex(
		      pair->context,
		      &(struct ibv_qp_init_attr_ex){
			      NULL, attr.send_cq, attr.recv_cq, NULL, attr.cap, attr.qp_type, 0,
			      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, pair->pd,
			      .create_flags = UROCE_QP_CREATE_MASKED_ATOMICS})) != NULL);
	MUST(uroce_modify_qp(
		     end->qp,
		     &(struct ibv_qp_attr){IBV_QPS_INIT, .qp_access_flags = UROCE_ACCESS_REMOTE},
		     IBV_QP_STATE | IBV_QP_ACCESS_FLAGS) == 0);
	end->core = uroce_lane_find_qp(pair->device->lanes, end->qp->qp_num);
	MUST((end->stream = malloc(IWARP_STREAM + UROCE_IWARP_MAX_TERMINATE)) != NULL);
	MUST(uroce_mpa_settle(ours, theirs, &terms) == UROCE_MPA_OK &&
	     uroce_iwarp_attach(end->core, &end->llp, &terms) == 0);
}

void
iwarp_pair_open(struct iwarp_pair *pair, struct uroce_mpa_setup request,
		struct uroce_mpa_setup reply, uint32_t mss)
{
	const struct uroce_device_conf conf = {.mtu = UROCE_MAX_MTU,
					       .network = UROCE_NETWORK_IWARP,
					       .lanes = 1,
					       .random = not_random};

	*pair = (struct iwarp_pair){uroce_device_create(&conf)};
	MUST(pair->device != NULL);
	pair->device->lanes->qp_ops = &uroce_iwarp_qp_ops;
	MUST((pair->context = uroce_local_open(run_command, NULL, pair->device->lanes, NULL)) !=
		     NULL &&
	     (pair->pd = uroce_alloc_pd(pair->context)) != NULL);
	request.revision = 2;
	request.is_enhanced = true;
	request.is_peer_to_peer = request.rtr != 0;
	uroce_mpa_answer(&request, &reply);
	pair->ends[0].llp = pair->ends[1].llp = (struct uroce_llp){on_output, on_end, .mss = mss};
	open_end(pair, &pair->ends[0], &request, &reply);
	open_end(pair, &pair->ends[1], &reply, &request);
}

void
iwarp_pair_close(struct iwarp_pair *pair)
{
	MUST(uroce_close_device(pair->context) == 0);
	uroce_device_destroy(pair->device);
	free(pair->ends[0].stream);
	free(pair->ends[1].stream);
}

size_t
iwarp_pair_send(struct iwarp_pair *pair, int from, size_t room)
{
	struct iwarp_end *end = &pair->ends[from];
	size_t len = 0;

	uroce_context_poll_doorbells(LIST_FIRST(&pair->device->lanes->contexts));
	if (!end->has_ended) {
		MUST(end->sent + room <= IWARP_STREAM);
		len = uroce_iwarp_output(end->core, end->stream + end->sent, room);
		end->sent += len;
		uroce_iwarp_sent(end->core);
	}
	uroce_cq_publish_all(end->core->lane);
	return len;
}

size_t
iwarp_pair_deliver(struct iwarp_pair *pair, int from, size_t len)
{
	struct iwarp_end *end = &pair->ends[from], *peer = &pair->ends[!from];

	len = UROCE_MIN(len, end->sent - end->shown);
	end->shown += len;
	if (!peer->has_ended)
		end->taken += uroce_iwarp_input(peer->core, end->stream + end->taken,
						end->shown - end->taken);
	uroce_cq_publish_all(end->core->lane);
	return len;
}

void
iwarp_pair_settle(struct iwarp_pair *pair)
{
	for (size_t moved = 1; moved != 0;) {
		moved = 0;
		for (int from = 0; from < 2; from++) {
			moved += iwarp_pair_send(pair, from, 2 * UROCE_MPA_MAX_FPDU);
			moved += iwarp_pair_deliver(pair, from, SIZE_MAX);
		}
	}
}
