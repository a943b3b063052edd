/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Random programs on random networks, checked against a simple model.
 *
 * Each direction of a connection is a flow, with a target area that only it touches. So the model
 * is that area with the flow's operations applied one after another, as they are posted.
 */

#ifndef UROCE_TEST_RANDOM_WORLD_H
#define UROCE_TEST_RANDOM_WORLD_H

#include <uroce.h>

#include "sim/memory.h"
#include "sim/sim.h"

#define MAX_NODES 3
#define MAX_FLOWS 8
#define MAX_OPS 48
#define MAX_LEN 9000
#define MAX_SGES 4
#define GRH_LEN 40
#define TARGET_LEN 10240 /* operations stay below this, but for one that is meant to fault */
#define TARGET_ROOM (TARGET_LEN + 4096)
#define NODE_IOVA UINT64_C(0x7000000000)
#define BLANK 0xee

/* A local buffer: pieces with gaps between them, which must stay blank. */
struct buffer {
	uint8_t *at[MAX_SGES];
	struct ibv_sge sges[MAX_SGES];
	int count;
};

/* The one failure that a connection may have planned for it. */
enum doom {
	DOOM_NONE,
	DOOM_BAD_RKEY,
	DOOM_BAD_RANGE,
	DOOM_BAD_LKEY,
	DOOM_TOO_LONG,
	DOOM_NO_RECEIVE,
	DOOM_LOCAL_FAULT,
	DOOM_REMOTE_FAULT,
	DOOMS
};

struct op {
	enum ibv_wr_opcode opcode;
	enum doom doom;
	bool signaled;
	bool masked;
	uint32_t len;
	uint32_t offset; /* in the target */
	uint32_t imm;	 /* or a window's key */
	uint64_t compare_add, swap, compare_add_mask, swap_mask;
	uint8_t *data; /* what it sends, or should bring back */
	struct buffer local;
};

/* A QP's own receive queue, or a node's shared one. */
struct inbox {
	struct node *node;
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	unsigned int owed; /* messages posted for which no receive has been */
	unsigned int posted;
	unsigned int completed;
};

struct receive {
	struct inbox *inbox;
	unsigned int number; /* in its inbox */
	bool completed;
	struct buffer buffer;
};

struct node {
	struct uroce_sim_host *host;
	struct uroce_sim_link calm;
	struct uroce_sim_mem mem;
	bool deferred;
	bool selective;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_xrcd *xrcd;
	struct ibv_mr *mr;
	struct inbox shared, xrc;
	uint8_t *memory;
	size_t used;
};

enum window_state {
	WINDOW_FREE,
	WINDOW_CHANGING,
	WINDOW_BOUND
};

struct flow {
	struct flow *reverse; /* NULL with XRC */
	struct node *from, *to;
	struct ibv_qp *qp, *peer;
	struct ibv_ah *ah;
	struct inbox own, *inbox;
	uint32_t mtu;
	uint32_t depth;
	bool reliable;
	bool draining;
	uint8_t gid_index; /* at both ends */
	uint32_t first_psn;

	uint64_t
		quiet_until_ns; /* it posts nothing before, so that strays can arrive or grow old */
	uint32_t old_stray_psn;
	bool has_old_stray;
	bool may_reconnect; /* with its reverse, once */
	bool ending;	    /* its QP has been moved to ERR on purpose */

	struct ibv_mr *target_mr;
	uint64_t target_iova;
	uint8_t *target, *initial, *model;
	struct ibv_mw *window; /* on the target; the reverse flow binds it */
	enum window_state window_state;
	uint32_t window_key;

	enum doom doom;
	unsigned int doom_at;
	unsigned int planned, posted;
	unsigned int done; /* operations known to have ended */
	unsigned int succeeded;
	unsigned int arrived; /* no operation before this one can still complete a receive */
	bool failed;
	struct op ops[MAX_OPS];
};

struct world {
	uint64_t seed;
	uint32_t usual_len; /* of a program that is in a rut; else 0 */
	struct uroce_rng rng;
	struct uroce_sim *sim;
	bool stormy;
	bool has_strays;
	bool storm_now;
	uint64_t weather_until_ns;
	struct node *severed; /* cut off for good at `sever_at_ns` */
	uint64_t sever_at_ns;
	unsigned int node_count, flow_count, receive_count;
	struct node nodes[MAX_NODES];
	struct flow flows[MAX_FLOWS];
	struct receive receives[MAX_FLOWS * MAX_OPS];
};

extern struct world world;
extern bool general_only; /* the transport's fast paths are off */

/* What befalls a connection, besides the weather. */
enum mishap {
	FAR_REQUEST,
	OLD_REQUEST,
	FAR_RESPONSE,
	PARTIAL_REPLAY,
	GO_BACK_REPLAY,
	RECONNECTION,
	MISHAPS
};

/* Over all seeds, to show what the runs have covered. */
extern struct tally {
	uint64_t frames;
	uint64_t digest;      /* of every frame and its time */
	uint64_t opcodes[16]; /* that succeeded */
	uint64_t statuses[IBV_WC_GENERAL_ERR];
	uint64_t mishaps[MISHAPS];
} tally;

_Noreturn uroce_printf(1) void fail(const char *format, ...);
#define must(condition) \
	((condition) ? (void)0 \
		     : fail("%s:%d: %s (%s)", __FILE__, __LINE__, #condition, uroce_last_error()))

static inline uint64_t
below(uint64_t bound)
{
	return uroce_rng_below(&world.rng, bound);
}

static inline bool
one_in(uint64_t odds)
{
	return below(odds) == 0;
}

static inline struct ibv_qp_attr
attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(uroce_query_qp(qp, &attr, 0, &init) == 0);
	return attr;
}

static inline bool
is_quiet(const struct flow *flow)
{
	return uroce_sim_now(world.sim) < flow->quiet_until_ns;
}

static inline bool
op_is_atomic(const struct op *op)
{
	return op->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool
op_fetches(const struct op *op)
{
	return op->opcode == IBV_WR_RDMA_READ || op_is_atomic(op);
}

static inline bool
op_writes(const struct op *op)
{
	return op->opcode == IBV_WR_RDMA_WRITE || op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       op->opcode == IBV_WR_ATOMIC_WRITE;
}

static inline bool
op_sends(const struct op *op)
{
	return op->opcode == IBV_WR_SEND || op->opcode == IBV_WR_SEND_WITH_IMM ||
	       op->opcode == IBV_WR_SEND_WITH_INV;
}

static inline bool
op_is_received(const struct op *op)
{
	return op_sends(op) || op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* world.c */
void world_create(uint64_t seed);
void world_destroy(void);
/* Lets up to that much time pass, and the weather change. */
void world_run(uint64_t duration_ns);
/* Ends the connection wherever it is, and makes it again for the operations that are left. */
void world_reconnect(struct flow *flow);
uint8_t *node_alloc(struct node *node, size_t len);
void fill_random(uint8_t *bytes, size_t len);

/* program.c: each does a random part of what is left to do. */
void program_post(struct flow *flow);
void program_feed(struct inbox *inbox);
void program_meddle(struct flow *flow);

/* strays.c: each may forge a packet. */
void strays_meddle(struct flow *flow);
void strays_on_sent(const struct uroce_packet *pkt);
void strays_on_read_arrival(const struct uroce_packet *pkt);

/* model.c */
void model_apply(const struct op *op, uint8_t *memory);
void model_check_sent(const struct uroce_packet *pkt);
void model_poll(struct node *node);
/* After the last completion: memory and arrivals. */
void model_check_flow(const struct flow *flow);

#endif
