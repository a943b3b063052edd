/* SPDX-License-Identifier: BSD-3-Clause */

/* Loading a program, and running it on a frame. */
#include "pipeline/pipeline.h"

#include <rte_bpf.h>
#include <rte_errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "wire/mark.h"
#include "wire/parse.h"

#define MAX_DELAY_US 1000000

struct instance {
	alignas(UROCE_CACHE_LINE) struct uroce_stage stage;
	const struct rte_bpf *bpf;
	uint64_t (*compiled)(void *view); /* NULL where DPDK has no compiler */
	bool has_faulted;
	struct uroce_pipeline_frame view;
};

struct uroce_pipeline {
	struct rte_bpf *bpf;
	struct uroce_pipeline_names names;
	struct instance instances[]; /* by lane */
};

/* Where to go if the program that this thread is running faults; else NULL. */
static _Thread_local sigjmp_buf *volatile on_fault;
static struct sigaction earlier_action;

static void
catch_fault(int signal)
{
	if (on_fault != NULL)
		siglongjmp(*on_fault, 1);
	sigaction(SIGSEGV, &earlier_action, NULL);
	raise(SIGSEGV);
}

/* DPDK's verifier lets some bad pointers through, such as one that has been cut to 32 bits. */
static uint32_t
execute(struct instance *instance)
{
	sigjmp_buf target;
	uint32_t verdict;

	if (sigsetjmp(target, false) != 0) {
		on_fault = NULL;
		if (!instance->has_faulted)
			fputs("uroce: the pipeline follows a bad pointer; such frames are "
			      "dropped\n",
			      stderr);
		instance->has_faulted = true;
		return UROCE_PIPELINE_DROP;
	}
	on_fault = &target;
	verdict = instance->compiled != NULL ? instance->compiled(&instance->view)
					     : rte_bpf_exec(instance->bpf, &instance->view);
	on_fault = NULL;
	return verdict;
}

static uint32_t
ipv4_of(const union ibv_gid *gid, const struct uroce_packet *pkt)
{
	return pkt->framing == UROCE_FRAMING_IPV4 ? uroce_get32(gid->raw + UROCE_GID_IPV4_AT) : 0;
}

static void
describe(struct uroce_pipeline_frame *view, const struct uroce_frame *frame,
	 const struct uroce_packet *pkt)
{
	uint8_t traffic_class =
		uroce_traffic_class(pkt->network, pkt->framing == UROCE_FRAMING_IPV4);
	size_t header_len = UROCE_MIN((size_t)(pkt->payload - frame->data), sizeof(view->headers));
	union ibv_gid source, dest;

	uroce_packet_gids(pkt, &source, &dest);
	view->delay_us = 0;
	view->dscp = traffic_class >> 2;
	view->ecn = traffic_class & UROCE_ECN_BITS;
	view->priority = pkt->priority;
	view->length = frame->len;
	view->payload_length = pkt->hdr.payload_len;
	view->source_ipv4 = ipv4_of(&source, pkt);
	view->dest_ipv4 = ipv4_of(&dest, pkt);
	view->dest_qpn = pkt->hdr.dest_qpn;
	view->psn = pkt->hdr.psn;
	view->vlan = pkt->vlan;
	view->opcode = pkt->hdr.opcode;
	view->bth_at = pkt->network_at + uroce_network_len(pkt->framing);
	memcpy(view->source_gid, &source, sizeof(source));
	memcpy(view->dest_gid, &dest, sizeof(dest));
	memset(view->headers, 0, sizeof(view->headers));
	memcpy(view->headers, frame->data, header_len);
}

static void
apply_changes(const struct uroce_pipeline_frame *view, const struct uroce_frame *frame,
	      const struct uroce_packet *pkt)
{
	uint8_t traffic_class = view->dscp << 2 | (view->ecn & UROCE_ECN_BITS);
	bool is_ipv4 = pkt->framing == UROCE_FRAMING_IPV4;

	if (traffic_class != uroce_traffic_class(pkt->network, is_ipv4))
		uroce_remark(frame->data + pkt->network_at, is_ipv4, traffic_class);
	if (pkt->network_at != UROCE_ETH_LEN && view->priority != pkt->priority)
		uroce_put16(frame->data + UROCE_ETH_LEN,
			    view->priority << UROCE_VLAN_PRIORITY_SHIFT | pkt->vlan);
}

/* A malformed frame is left to the lane, which drops it and counts the cause. */
static uint64_t
run(struct uroce_stage *stage, const struct uroce_frame *frame, bool is_egress, uint64_t now_ns)
{
	struct instance *instance = UROCE_CONTAINER_OF(stage, struct instance, stage);
	struct uroce_pipeline_frame *view = &instance->view;
	struct uroce_packet pkt;

	if (uroce_parse(frame->data, frame->len, &pkt) != UROCE_PARSE_OK)
		return 0;
	describe(view, frame, &pkt);
	view->is_egress = is_egress;
	view->now_ns = now_ns;
	if (execute(instance) != UROCE_PIPELINE_PASS)
		return UROCE_DROPPED;
	apply_changes(view, frame, &pkt);
	return UROCE_MIN(view->delay_us, MAX_DELAY_US) * UROCE_US;
}

static bool
is_name(const char *name)
{
	return memchr(name, '\0', UROCE_PIPELINE_NAME_SIZE) != NULL &&
	       name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0';
}

static int
check_code(const struct uroce_pipeline_code *code)
{
	const struct uroce_pipeline_names *names = &code->names;

	if (code->count == 0 || code->count > UROCE_PIPELINE_INSTRUCTIONS ||
	    memchr(names->program, '\0', sizeof(names->program)) == NULL)
		return uroce_fail(EINVAL, "the program is malformed");
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++) {
		if (!is_name(names->counters[i]))
			return uroce_fail(EINVAL,
					  "the name of counter %u must be up to %d lower-case "
					  "letters, digits and underscores",
					  i, UROCE_PIPELINE_NAME_SIZE - 1);
		for (unsigned int other = 0; *names->counters[i] != '\0' && other < i; other++)
			if (strcmp(names->counters[i], names->counters[other]) == 0)
				return uroce_fail(EINVAL, "two counters are named %s",
						  names->counters[i]);
	}
	return 0;
}

struct uroce_pipeline *
uroce_pipeline_create(const struct uroce_pipeline_code *code, unsigned int lanes)
{
	const struct rte_bpf_prm parameters = {
		.ins = (const struct ebpf_insn *)code->instructions,
		.nb_ins = code->count,
		.prog_arg = {RTE_BPF_ARG_PTR, sizeof(struct uroce_pipeline_frame)}};
	size_t size = sizeof(struct uroce_pipeline) + lanes * sizeof(struct instance);
	struct uroce_pipeline *pipeline;
	struct rte_bpf_jit jit = {0};
	static bool is_catching;

	if (check_code(code) != 0)
		return NULL;
	pipeline = aligned_alloc(alignof(struct uroce_pipeline), size);
	if (pipeline == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a pipeline");
	pipeline->bpf = rte_bpf_load(&parameters);
	if (pipeline->bpf == NULL) {
		free(pipeline);
		return uroce_fail_null(ENOEXEC, "the verifier refuses the program");
	}
	if (lanes != 0 && !is_catching)
		is_catching = sigaction(SIGSEGV,
					&(struct sigaction){.sa_handler = catch_fault,
							    .sa_flags = SA_NODEFER},
					&earlier_action) == 0;
	pipeline->names = code->names;
	rte_bpf_get_jit(pipeline->bpf, &jit);
	for (struct instance *one = pipeline->instances; one < pipeline->instances + lanes; one++)
		*one = (struct instance){
			{run, &pipeline->names, one->view.counters}, pipeline->bpf, jit.func};
	return pipeline;
}

void
uroce_pipeline_destroy(struct uroce_pipeline *pipeline)
{
	if (pipeline != NULL)
		rte_bpf_destroy(pipeline->bpf);
	free(pipeline);
}

struct uroce_stage *
uroce_pipeline_stage(struct uroce_pipeline *pipeline, unsigned int lane)
{
	return &pipeline->instances[lane].stage;
}
