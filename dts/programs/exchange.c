/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Both ends of the interoperation tests. It needs only libibverbs and librdmacm, so that it runs on
 * any stack, and each end compares what it is given with what should have come.
 *
 *   exchange PORT                               serves one connection
 *   exchange PORT ADDRESS SCENARIO [ROUNDS]     lengths, reject, bad-key, rnr or rnr-exceeded
 */
#include <endian.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%d: %s: %m\n", __LINE__, #condition), exit(1)))
#define LONGEST (1 << 20)
#define ADDS 20
#define REJECTED_BY_PROGRAM 28
#define END UINT32_MAX

/* One more byte than the longest message, to show that nothing lands past its end. */
static struct {
	uint64_t word, original;
	uint8_t sent[LONGEST + 1], received[LONGEST + 1], target[LONGEST + 1];
} memory;

struct grant {
	uint64_t word, target;
	uint32_t rkey;
};

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static struct grant grant;

static uint8_t
pattern(uint32_t at, uint32_t salt)
{
	return (uint8_t)((at + salt * 7919) * 2654435761U >> 24) | 1;
}

static void
fill(uint8_t *bytes, uint32_t len, uint32_t salt)
{
	for (uint32_t at = 0; at < len; at++)
		bytes[at] = pattern(at, len + salt);
}

/* Leaves the bytes zero for the next message. */
static void
compare(uint8_t *bytes, uint32_t len, uint32_t salt)
{
	for (uint32_t at = 0; at < len; at++)
		REQUIRE(bytes[at] == pattern(at, len + salt));
	REQUIRE(bytes[len] == 0);
	memset(bytes, 0, len);
}

static enum ibv_wc_status
perform(struct ibv_send_wr wr, void *bytes, uint32_t len)
{
	struct ibv_sge sge = {(uintptr_t)bytes, len, mr->lkey};
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	wr.sg_list = &sge;
	wr.num_sge = len != 0;
	wr.send_flags = IBV_SEND_SIGNALED;
	REQUIRE(ibv_post_send(id->qp, &wr, &bad) == 0 && rdma_get_send_comp(id, &wc) == 1);
	if (wc.status != IBV_WC_SUCCESS)
		fprintf(stderr, "opcode %d, %u bytes: %s\n", wr.opcode, len,
			ibv_wc_status_str(wc.status));
	return wc.status;
}

static enum ibv_wc_status
move(enum ibv_wr_opcode opcode, void *bytes, uint32_t len, uint32_t imm)
{
	return perform((struct ibv_send_wr){.opcode = opcode,
					    .imm_data = htobe32(imm),
					    .wr.rdma = {grant.target, grant.rkey}},
		       bytes, len);
}

static uint64_t
atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	REQUIRE(perform((struct ibv_send_wr){.opcode = opcode,
					     .wr.atomic = {grant.word, compare_add, swap,
							   grant.rkey}},
			&memory.original, sizeof(uint64_t)) == IBV_WC_SUCCESS);
	return memory.original;
}

static void
post_receive(void)
{
	REQUIRE(rdma_post_recv(id, NULL, memory.received, LONGEST, mr) == 0);
}

static struct ibv_wc
take_receive(void)
{
	struct ibv_wc wc;

	REQUIRE(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	post_receive();
	return wc;
}

static void
open_endpoint(const char *host, const char *port, bool passive)
{
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
	struct rdma_addrinfo *info;

	REQUIRE(rdma_getaddrinfo(host, port,
				 &(struct rdma_addrinfo){.ai_flags = passive ? RAI_PASSIVE : 0,
							 .ai_port_space = RDMA_PS_TCP},
				 &info) == 0);
	REQUIRE(rdma_create_ep(&id, info, NULL, &attr) == 0);
	rdma_freeaddrinfo(info);
	if (passive) {
		REQUIRE(rdma_listen(id, 1) == 0 && puts("listening") >= 0 && fflush(stdout) == 0);
		REQUIRE(rdma_get_request(id, &id) == 0);
	}
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC);
	REQUIRE(mr != NULL);
}

/* Checks each message and what was written before it, and answers in kind. */
static void
answer_lengths(void)
{
	for (struct ibv_wc wc = take_receive();
	     !(wc.wc_flags & IBV_WC_WITH_IMM) || be32toh(wc.imm_data) != END; wc = take_receive()) {
		uint32_t len = wc.byte_len;

		REQUIRE(!(wc.wc_flags & IBV_WC_WITH_IMM) || be32toh(wc.imm_data) == len);
		if (wc.opcode == IBV_WC_RECV)
			compare(memory.received, len, 1);
		compare(memory.target, len, 2);
		fill(memory.target, len, 3);
		fill(memory.sent, len, 4);
		REQUIRE(move(IBV_WR_SEND, memory.sent, len, 0) == IBV_WC_SUCCESS);
	}
	/* Says that all our SENDs have been acknowledged. This one's own ACK may never come. */
	REQUIRE(rdma_post_sendv(id, NULL, NULL, 0, 0) == 0);
}

static void
serve(const char *port)
{
	struct rdma_conn_param param = {&grant, sizeof(grant), 1, 1, .rnr_retry_count = 7};
	char scenario[16];
	struct ibv_wc wc;

	open_endpoint("::", port, true);
	snprintf(scenario, sizeof(scenario), "%s",
		 (const char *)id->event->param.conn.private_data);
	if (strcmp(scenario, "reject") == 0) {
		REQUIRE(rdma_reject(id, "not today", sizeof("not today")) == 0);
		return;
	}
	grant = (struct grant){htobe64((uintptr_t)&memory.word), htobe64((uintptr_t)memory.target),
			       htobe32(mr->rkey)};
	if (strcmp(scenario, "rnr-exceeded") == 0)
		param.rnr_retry_count = 0;
	else if (strcmp(scenario, "rnr") != 0)
		post_receive();
	REQUIRE(rdma_accept(id, &param) == 0);
	if (strcmp(scenario, "rnr") == 0) {
		sleep(1);
		post_receive();
	}
	if (strcmp(scenario, "bad-key") == 0)
		REQUIRE(rdma_get_recv_comp(id, &wc) == 1 && wc.status != IBV_WC_SUCCESS &&
			memory.target[0] == 0);
	else if (strcmp(scenario, "rnr-exceeded") != 0)
		answer_lengths();
	/* The client hangs up first, since it may yet need an ACK to be sent again. */
	REQUIRE(rdma_get_cm_event(id->channel, &(struct rdma_cm_event *){NULL}) == 0);
}

static void
try_length(uint32_t len, enum ibv_wr_opcode last)
{
	fill(memory.sent, len, 2);
	if (last != IBV_WR_RDMA_WRITE_WITH_IMM) {
		REQUIRE(move(IBV_WR_RDMA_WRITE, memory.sent, len, 0) == IBV_WC_SUCCESS);
		fill(memory.sent, len, 1);
	}
	REQUIRE(move(last, memory.sent, len, len) == IBV_WC_SUCCESS &&
		take_receive().byte_len == len);
	compare(memory.received, len, 4);
	REQUIRE(move(IBV_WR_RDMA_READ, memory.target, len, 0) == IBV_WC_SUCCESS);
	compare(memory.target, len, 3);
	/* The zeros that the comparison has left. */
	REQUIRE(move(IBV_WR_RDMA_WRITE, memory.target, len, 0) == IBV_WC_SUCCESS);
}

static void
try_everything(uint32_t mtu, long round)
{
	const uint32_t lengths[] = {0, 1, 2, 3, 33, mtu - 1, mtu, mtu + 1, LONGEST};

	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		try_length(lengths[i], round % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND);
		if (lengths[i] != LONGEST || round % 2)
			try_length(lengths[i],
				   round % 2 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM);
	}
	for (uint64_t i = 0; i < ADDS; i++)
		REQUIRE(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0) == 3 * i);
	REQUIRE(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 2) == 3 * ADDS &&
		atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 3 * ADDS, 0) == 3 * ADDS);
}

static void
drive(const char *port, const char *host, const char *scenario, long rounds)
{
	struct rdma_conn_param param = {scenario, strlen(scenario) + 1, 1,
					1,	  .retry_count = 7,	.rnr_retry_count = 7};
	struct ibv_qp_attr attr;

	open_endpoint(host, port, false);
	post_receive();
	if (strcmp(scenario, "reject") == 0) {
		REQUIRE(rdma_connect(id, &param) != 0 && id->event->status == REJECTED_BY_PROGRAM &&
			strcmp(id->event->param.conn.private_data, "not today") == 0);
		return;
	}
	REQUIRE(rdma_connect(id, &param) == 0 &&
		ibv_query_qp(id->qp, &attr, IBV_QP_PATH_MTU, &(struct ibv_qp_init_attr){0}) == 0);
	memcpy(&grant, id->event->param.conn.private_data, sizeof(grant));
	grant = (struct grant){be64toh(grant.word), be64toh(grant.target), be32toh(grant.rkey)};
	if (strcmp(scenario, "bad-key") == 0) {
		grant.rkey ^= 0x5500;
		fill(memory.sent, 33, 2);
		REQUIRE(move(IBV_WR_RDMA_WRITE, memory.sent, 33, 0) == IBV_WC_REM_ACCESS_ERR);
	} else if (strcmp(scenario, "rnr-exceeded") == 0) {
		REQUIRE(move(IBV_WR_SEND, memory.sent, 33, 0) == IBV_WC_RNR_RETRY_EXC_ERR);
	} else {
		try_length(33, IBV_WR_SEND);
		for (long round = 0; round < rounds; round++)
			try_everything(128U << attr.path_mtu, round);
		REQUIRE(move(IBV_WR_SEND_WITH_IMM, NULL, 0, END) == IBV_WC_SUCCESS);
		take_receive();
	}
	rdma_disconnect(id);
}

int
main(int argc, char **argv)
{
	if (argc == 2)
		serve(argv[1]);
	else if (argc >= 4)
		drive(argv[1], argv[2], argv[3], argc > 4 ? strtol(argv[4], NULL, 10) : 0);
	else
		return 2;
	puts("verified");
	return 0;
}
