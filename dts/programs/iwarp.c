/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Both ends of the iWARP tests. It needs only libibverbs and librdmacm, so that it runs on any
 * stack, and each end compares what it is given with what should have come.
 *
 *   iwarp PORT [ADDRESS]           serves connections, one after another, and prints how each ends
 *   iwarp PORT ADDRESS SCENARIO    lengths, short, extensions, leave, reject, bad-write or bad-read
 */
#include <endian.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%d: %s: %m\n", __LINE__, #condition), exit(1)))
#define LONGEST (1 << 20)
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

/* One more byte than the longest message, to show that nothing lands past its end. */
static struct {
	_Alignas(uint64_t) uint8_t target[LONGEST + 8];
	uint8_t sent[LONGEST + 1], received[LONGEST + 1];
} memory;

/* The server's private data, in network order. The window is 0 if the device has none. */
static struct {
	uint64_t target;
	uint32_t rkey, window;
} grant;

static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static uint8_t
pattern(uint32_t at, uint32_t len, uint32_t salt)
{
	return (uint8_t)((at + (len + salt) * 7919) * 2654435761U >> 24) | 1;
}

static void
fill(uint8_t *bytes, uint32_t len, uint32_t salt)
{
	for (uint32_t at = 0; at < len; at++)
		bytes[at] = pattern(at, len, salt);
}

/* Leaves the bytes zero for the next message. */
static void
compare(uint8_t *bytes, uint32_t len, uint32_t salt)
{
	for (uint32_t at = 0; at < len; at++)
		REQUIRE(bytes[at] == pattern(at, len, salt));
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
	wr.num_sge = 1;
	wr.send_flags |= IBV_SEND_SIGNALED;
	REQUIRE(ibv_post_send(id->qp, &wr, &bad) == 0 && rdma_get_send_comp(id, &wc) == 1);
	return wc.status;
}

static enum ibv_wc_status
move(enum ibv_wr_opcode opcode, unsigned int flags, void *bytes, uint32_t len)
{
	struct ibv_send_wr wr = {.opcode = opcode,
				 .send_flags = flags,
				 .imm_data = htobe32(len),
				 .wr.rdma = {be64toh(grant.target), be32toh(grant.rkey)}};

	/* siw's library takes the key to invalidate from where a WRITE has its key. */
	if (opcode == IBV_WR_SEND_WITH_INV)
		wr.invalidate_rkey = wr.wr.rdma.rkey = be32toh(grant.window);
	return perform(wr, bytes, len);
}

/* It reads a byte, since siw may answer an empty READ with the length of its previous message. */
static void
await_placement(void)
{
	REQUIRE(move(IBV_WR_RDMA_READ, 0, memory.received, 1) == IBV_WC_SUCCESS);
}

static struct ibv_wc
take_receive(void)
{
	struct ibv_wc wc;

	REQUIRE(rdma_get_recv_comp(id, &wc) == 1);
	REQUIRE(wc.status != IBV_WC_SUCCESS ||
		rdma_post_recv(id, NULL, memory.received, LONGEST, mr) == 0);
	return wc;
}

static struct rdma_cm_id *
open_endpoint(const char *host, const char *port, int flags)
{
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
	struct rdma_addrinfo hints = {flags, .ai_port_space = RDMA_PS_TCP}, *info;
	struct rdma_cm_id *made;

	REQUIRE(rdma_getaddrinfo(host, port, &hints, &info) == 0 &&
		rdma_create_ep(&made, info, NULL, &attr) == 0);
	rdma_freeaddrinfo(info);
	return made;
}

static void
prepare(void)
{
	REQUIRE(id->verbs->device->transport_type == IBV_TRANSPORT_IWARP);
	memset(&memory, 0, sizeof(memory));
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory), RIGHTS | IBV_ACCESS_REMOTE_ATOMIC);
	REQUIRE(mr != NULL && rdma_post_recv(id, NULL, memory.received, LONGEST, mr) == 0);
}

/* Checks each message and what was written before it, and answers in kind. */
static enum ibv_wc_status
answer(void)
{
	struct ibv_wc wc;

	while ((wc = take_receive()).status == IBV_WC_SUCCESS) {
		uint32_t len = wc.byte_len;

		REQUIRE(!(wc.wc_flags & IBV_WC_WITH_IMM) || be32toh(wc.imm_data) == len);
		REQUIRE(!(wc.wc_flags & IBV_WC_WITH_INV) ||
			wc.invalidated_rkey == be32toh(grant.window));
		if (wc.opcode == IBV_WC_RECV)
			compare(memory.received, len, 1);
		compare(memory.target, len, 2);
		fill(memory.target, len, 3);
		fill(memory.sent, len, 4);
		move(IBV_WR_SEND, 0, memory.sent, len);
	}
	return wc.status;
}

static void
serve_one(void)
{
	const struct rdma_conn_param *request = &id->event->param.conn;
	enum ibv_wc_status status;
	struct ibv_mw *window;

	if (request->private_data_len >= sizeof("reject") &&
	    memcmp(request->private_data, "reject", sizeof("reject")) == 0) {
		REQUIRE(rdma_reject(id, "not today", sizeof("not today")) == 0);
		puts("rejected");
		return;
	}
	prepare();
	window = ibv_alloc_mw(id->pd, IBV_MW_TYPE_2);
	grant.target = htobe64((uintptr_t)memory.target);
	grant.rkey = htobe32(mr->rkey);
	grant.window = window != NULL ? htobe32(window->rkey) : 0;
	REQUIRE(rdma_accept(id, &(struct rdma_conn_param){&grant, sizeof(grant), 2, 2}) == 0);
	status = answer();
	printf("%s, and the target is %s\n", ibv_wc_status_str(status),
	       memcmp(memory.target, memory.target + 1, LONGEST) == 0 ? "blank" : "written");
	REQUIRE(ibv_dereg_mr(mr) == 0 && (window == NULL || ibv_dealloc_mw(window) == 0));
}

static void
serve(const char *port, const char *address)
{
	struct rdma_cm_id *listener = open_endpoint(address, port, RAI_PASSIVE);

	REQUIRE(rdma_listen(listener, 1) == 0 && puts("listening") >= 0);
	for (;;) {
		REQUIRE(fflush(stdout) == 0 && rdma_get_request(listener, &id) == 0);
		serve_one();
		rdma_destroy_ep(id);
	}
}

static void
try_length(uint32_t len, enum ibv_wr_opcode last, unsigned int flags)
{
	fill(memory.sent, len, 2);
	if (last != IBV_WR_RDMA_WRITE_WITH_IMM) {
		REQUIRE(move(IBV_WR_RDMA_WRITE, 0, memory.sent, len) == IBV_WC_SUCCESS);
		/* siw sends long messages from where they lie, even after their completion. */
		await_placement();
		fill(memory.sent, len, 1);
	}
	REQUIRE(move(last, flags, memory.sent, len) == IBV_WC_SUCCESS);
	REQUIRE(take_receive().byte_len == len);
	compare(memory.received, len, 4);
	REQUIRE(move(IBV_WR_RDMA_READ, 0, memory.target, len) == IBV_WC_SUCCESS);
	compare(memory.target, len, 3);
	/* The zeros that the comparison has left. */
	REQUIRE(move(IBV_WR_RDMA_WRITE, 0, memory.target, len) == IBV_WC_SUCCESS);
}

/* Around the padding, the markers, an Ethernet's segment, our own, and a batch of them. */
static void
try_lengths(uint32_t longest, enum ibv_wr_opcode opcode)
{
	static const uint32_t lengths[] = {0,	  1,	 2,	3,     4,      33,
					   484,	  493,	 1423,	1424,  1425,   1429,
					   32767, 32768, 32769, 65537, 262147, LONGEST};

	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths) && lengths[i] <= longest; i++)
		try_length(lengths[i], opcode, i % 2 ? IBV_SEND_SOLICITED : 0);
}

/* Returns the word that it has found. */
static uint64_t
atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	uint64_t found;
	enum ibv_wc_status status =
		perform((struct ibv_send_wr){.opcode = opcode,
					     .wr.atomic = {be64toh(grant.target), compare_add, swap,
							   be32toh(grant.rkey)}},
			memory.target, sizeof(found));

	if (status != IBV_WC_SUCCESS) {
		printf("%s\n", ibv_wc_status_str(status));
		exit(2);
	}
	memcpy(&found, memory.target, sizeof(found));
	memset(memory.target, 0, sizeof(found));
	return found;
}

static void
try_extensions(void)
{
	REQUIRE(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0x0102030405, 0) == 0);
	REQUIRE(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 2) == 0x0102030405);
	REQUIRE(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x0102030405, 0) == 0x0102030405);
	try_lengths(65537, IBV_WR_RDMA_WRITE_WITH_IMM);
}

static void
try_bad_key(enum ibv_wr_opcode opcode)
{
	struct ibv_async_event event;

	/* Linux 6.12's kernel fails with a BUG if a connection's first messages end it. */
	await_placement();
	grant.rkey ^= htobe32(0x550000);
	fill(memory.sent, 33, 2);
	printf("%s\n", ibv_wc_status_str(move(opcode, 0, memory.sent, 33)));
	REQUIRE(take_receive().status == IBV_WC_WR_FLUSH_ERR);
	/* Linux's siw only logs the Terminate. */
	if (strncmp(id->verbs->device->name, "uroce", strlen("uroce")) == 0) {
		REQUIRE(ibv_get_async_event(id->verbs, &event) == 0);
		printf("%s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static void
drive(const char *port, const char *host, const char *scenario)
{
	struct rdma_conn_param param = {scenario, strlen(scenario) + 1, 2, 2};

	id = open_endpoint(host, port, 0);
	prepare();
	if (strcmp(scenario, "reject") == 0) {
		REQUIRE(rdma_connect(id, &param) != 0 &&
			id->event->event == RDMA_CM_EVENT_REJECTED &&
			id->event->param.conn.private_data != NULL &&
			strcmp(id->event->param.conn.private_data, "not today") == 0);
		return;
	}
	REQUIRE(rdma_connect(id, &param) == 0 &&
		id->event->param.conn.private_data_len == sizeof(grant));
	memcpy(&grant, id->event->param.conn.private_data, sizeof(grant));
	if (strncmp(scenario, "bad-", strlen("bad-")) == 0) {
		try_bad_key(strcmp(scenario, "bad-read") == 0 ? IBV_WR_RDMA_READ
							      : IBV_WR_RDMA_WRITE);
		return;
	}
	if (strcmp(scenario, "leave") == 0) {
		for (int i = 0; i < 100; i++)
			REQUIRE(move(IBV_WR_RDMA_WRITE, 0, memory.sent, 10000) == IBV_WC_SUCCESS);
		puts("completed");
		fflush(stdout);
		return;
	}
	if (strcmp(scenario, "extensions") == 0)
		try_extensions();
	else
		try_lengths(strcmp(scenario, "short") == 0 ? 1429 : LONGEST, IBV_WR_SEND);
	if (grant.window != 0) {
		try_length(5, IBV_WR_SEND_WITH_INV, 0);
		try_length(6, IBV_WR_SEND_WITH_INV, IBV_SEND_SOLICITED);
	}
	await_placement();
	rdma_disconnect(id);
}

int
main(int argc, char **argv)
{
	if (argc == 2 || argc == 3)
		serve(argv[1], argc == 3 ? argv[2] : "::");
	if (argc != 4)
		return 2;
	drive(argv[1], argv[2], argv[3]);
	puts("verified");
	return 0;
}
