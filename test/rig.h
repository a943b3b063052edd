/* SPDX-License-Identifier: BSD-3-Clause */

/* Real engines and contexts for a test, with QPs between them. */

#ifndef UROCE_TEST_RIG_H
#define UROCE_TEST_RIG_H

#include <errno.h>
#include <uroce_engine.h>

#define RIG_MEMORY (1 << 20)
#define RIG_RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* Unlike cr_assert(), it does nothing at all when it holds, and works on any thread. */
#define must(condition) ((condition) ? (void)0 : rig_fail(__FILE__, __LINE__, #condition))
_Noreturn void rig_fail(const char *file, int line, const char *condition);

struct rig {
	struct uroce_engine *engine;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *memory;
};

/* Starts DPDK with that many lcores, all free to run on any CPU. */
void rig_start(unsigned int lcores);
void rig_use_visible_pool(void);
/* A memif port that no other test has, with `options` after its name. */
const char *rig_memif(const char *options);

void rig_open(struct rig *rig, struct uroce_engine *engine, unsigned int index);
void rig_close(struct rig *rig);
void rig_await_link(struct rig *rig);

uint64_t rig_counter(const struct rig *rig, const char *name);

struct ibv_qp *rig_qp(struct rig *rig, enum ibv_qp_type type);
/* Returns the QP of `a`, and if `other` is given, that of `b` there. */
struct ibv_qp *rig_connect(struct rig *a, struct rig *b, struct ibv_qp **other);

/* A signalled request between the start of the rig's memory and `remote`. An atomic adds 1. */
void rig_post(struct rig *rig, struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t len,
	      const struct ibv_mr *remote);
void rig_post_receive(struct rig *rig, struct ibv_qp *qp);
/* Waits for a completion, polling the rig's engine and `also`, if they run on this thread. */
struct ibv_wc rig_await(struct rig *rig, struct uroce_engine *also);

#endif
