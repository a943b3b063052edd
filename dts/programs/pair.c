/* SPDX-License-Identifier: BSD-3-Clause */

#include "pair.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void
exchange(const struct pair *pair, const void *ours, void *theirs, ssize_t len)
{
	REQUIRE(write(pair->socket, ours, len) == len);
	REQUIRE(recv(pair->socket, theirs, len, MSG_WAITALL) == len);
}

void
meet(const struct pair *pair)
{
	exchange(pair, "", &(char){0}, 1);
}

void
exchange_regions(struct pair *pair, const struct ibv_mr *ours)
{
	exchange(pair, ours, &pair->far, sizeof(*ours));
}

struct pair
start_pair(void (*run)(struct pair *pair), const struct path *path)
{
	const char *engine = getenv("PEER_ENGINE");
	struct pair pair = {0};
	uint32_t qp_num;
	int ends[2];

	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && (pair.child = fork()) >= 0);
	pair.socket = ends[pair.child == 0];
	close(ends[pair.child != 0]);
	guard_against_hang();
	if (pair.child == 0) {
		REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
		REQUIRE(engine == NULL || setenv("UROCE_ENGINE", engine, 1) == 0);
	}
	pair.end = open_end();
	exchange(&pair, &pair.end.qp->qp_num, &qp_num, sizeof(qp_num));
	connect_qp(pair.end.qp, gid_of(pair.end.context), qp_num, path);
	exchange_regions(&pair, pair.end.mr);
	if (pair.child != 0)
		return pair;
	run(&pair);
	exit(0);
}

void
finish_pair(const struct pair *pair)
{
	int status;

	REQUIRE(waitpid(pair->child, &status, 0) == pair->child);
	if (status != 0)
		fail("\nthe child ended with status %#x", status);
}

void
post_far(const struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	REQUIRE(post(pair->end.qp, &(struct request){opcode, length, pair->end.mr, &pair->far}) ==
		0);
}

void
check_far(const struct pair *pair)
{
	static _Atomic uint32_t seed;
	const size_t half = END_SIZE / 2;
	uint8_t *bytes = pair->end.mr->addr;

	fill(bytes, half, ++seed);
	post_far(pair, IBV_WR_RDMA_WRITE, half);
	REQUIRE(post(pair->end.qp, &(struct request){IBV_WR_RDMA_READ, half, pair->end.mr,
						     &pair->far, .local_offset = half}) == 0);
	await_success(pair->end.cq);
	await_success(pair->end.cq);
	REQUIRE(memcmp(bytes, bytes + half, half) == 0);
}
