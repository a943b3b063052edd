/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A user of a daemon that others use too. A job that takes all it can holds it until it is killed.
 */
#include <sys/socket.h>
#include <sys/un.h>
#include <uroce.h>

#include "common.h"

#define SILENT_SOCKETS 1100
#define LARGEST_BLOCK (64 * GIB)
/* A process's own address space ends at 128 TiB. */
#define MOST_BYTES (96 * KIB * GIB)

/* What any user must have room for. The argument is the size of its block, in MiB. */
static void
modest(void)
{
	const size_t size = atoi(argument) * MIB;
	struct end end = open_looped_end();
	struct ibv_mr *mr;
	uint8_t *block;

	for (int i = 0; i < 100; i++)
		create_qp(end.pd, end.cq, 1);
	REQUIRE((block = uroce_alloc(end.context, size)) != NULL);
	mr = register_memory(end.pd, block + size - END_SIZE, END_SIZE);
	check_write(end.qp, mr);
	check_cm();
}

/* Tells what comes of setting the Q_Key in the argument: on the way to INIT, and later. */
static void
qkey(void)
{
	const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	const uint32_t wanted = strtoul(argument, NULL, 0);
	struct end end = open_end();

	for (int later = 0; later < 2; later++) {
		struct ibv_qp_init_attr init = {
			.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_UD};
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 1};
		struct ibv_qp *qp = ibv_create_qp(end.pd, &init);
		int error;

		REQUIRE(qp != NULL && (!later || ibv_modify_qp(qp, &attr, to_init) == 0));
		attr.qkey = wanted;
		error = ibv_modify_qp(qp, &attr, later ? IBV_QP_STATE | IBV_QP_QKEY : to_init);
		REQUIRE(ibv_query_qp(qp, &attr, IBV_QP_QKEY, &init) == 0);
		REQUIRE((attr.qkey == wanted) == (error == 0));
		tell("%s", error == 0 ? "set" : strerrorname_np(error));
	}
}

static void
silent(void)
{
	struct sockaddr_un address = {AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", getenv("UROCE_SOCKET"));
	for (int i = 0; i < SILENT_SOCKETS; i++) {
		int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

		REQUIRE(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	}
	tell("connected");
	await_test();
}

/* Tells how many it has, and why the last call failed. */
static _Noreturn void
hold(size_t count)
{
	tell("%zu %s %s", count, strerrorname_np(errno), uroce_last_error());
	await_test();
	exit(0);
}

static struct ibv_context *
open_or_hold(size_t count)
{
	struct ibv_context *context = uroce_open_device();

	if (context == NULL)
		hold(count);
	guard_against_hang();
	return context;
}

static void
takes_connections(void)
{
	for (size_t count = 0;; count++)
		open_or_hold(count);
}

static void
takes_qps(void)
{
	size_t count = 0, before;

	do {
		struct ibv_context *context = open_or_hold(count);
		struct ibv_pd *pd = uroce_alloc_pd(context);
		struct ibv_cq *cq = uroce_create_cq(context, 1, NULL, NULL, 0);
		struct ibv_qp_init_attr attr = {
			.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD};

		before = count;
		while (pd != NULL && cq != NULL && uroce_create_qp(pd, &attr) != NULL)
			count++;
	} while (count != before);
	hold(count);
}

/* The blocks are never touched. Smaller ones follow once a new context is given none. */
static void
takes_blocks(void)
{
	size_t count = 0, bytes = 0;

	for (size_t size = LARGEST_BLOCK; size >= MIB;) {
		struct ibv_context *context = open_or_hold(count);
		size_t before = count;

		for (; bytes < MOST_BYTES && uroce_alloc(context, size) != NULL; bytes += size)
			count++;
		if (bytes >= MOST_BYTES) {
			tell("%zu unrefused", count);
			await_test();
		}
		if (count == before)
			size /= 2;
	}
	hold(count);
}

/* The context must work afterwards, whether or not the block is refused. */
static void
asks_too_much(void)
{
	struct end end = open_looped_end();

	REQUIRE(uroce_alloc(end.context, 2 * GIB) != NULL || errno == ENOMEM || errno == EFBIG);
	check_write(end.qp, register_memory(end.pd, map_pages(MIB), MIB));
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"modest", modest},
		{"qkey", qkey},
		{"silent", silent},
		{"takes_connections", takes_connections},
		{"takes_qps", takes_qps},
		{"takes_blocks", takes_blocks},
		{"asks_too_much", asks_too_much},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
