/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A strict context refuses what a ConnectX would refuse, and varies what the verbs leave open. So a
 * program that passes on it does not depend on uroce's leniency. doc/strict.md lists the rules.
 *
 * The calls that take a context or a QP do nothing unless it is strict. Those that return int give
 * 0, or an errno with a reason, which they also print the first time that a rule is broken.
 */

#ifndef UROCE_VERBS_STRICT_H
#define UROCE_VERBS_STRICT_H

#include "verbs/objects.h"

#define UROCE_STRICT_MESSAGE (UINT32_C(1) << 30)

/* Reads UROCE_STRICT, which is the seed. Returns 0, or EINVAL with a reason. */
int uroce_strict_from_environment(struct uroce_context_conf *conf);
/* Gives a strict context its limits and its calls for posting and polling. */
void uroce_strict_install(struct ibv_context *context);

/* Prints this thread's reason, unless `*has_printed` says that it has for this rule. */
int uroce_strict_refuse(atomic_bool *has_printed, const char *call, int error);

#define UROCE_STRICT_REFUSE(call, error, ...) \
	__extension__({ \
		static atomic_bool has_printed_; \
		uroce_strict_refuse(&has_printed_, call, uroce_fail(error, __VA_ARGS__)); \
	})

int uroce_strict_check_capacities(struct ibv_context *context,
				  const struct ibv_qp_init_attr_ex *attr);
/* Lowers the new QP's capacities to what a ConnectX would give for those that were asked. */
int uroce_strict_adopt_qp(struct uroce_user_qp *qp, const struct ibv_qp_cap *asked);
int uroce_strict_check_depth(struct ibv_context *context, unsigned int depth);
int uroce_strict_check_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int uroce_strict_check_request(struct uroce_user_qp *qp, const struct ibv_send_wr *wr);

static inline int
uroce_strict_check_send(struct uroce_user_qp *qp, const struct ibv_send_wr *wr)
{
	return uroce_unlikely(uroce_context_conf(qp->ibv.context)->is_strict)
		       ? uroce_strict_check_request(qp, wr)
		       : 0;
}

/*
 * With the CQ's lock, and a completion waiting. Puts the one to take next at the ring's index, and
 * frees its work queue's entries. Returns false if the CQ is to seem empty this time.
 */
bool uroce_strict_choose_completion(struct uroce_user_cq *cq);

/* For any object of a strict context that is about to be freed. */
void uroce_strict_forget(struct ibv_context *context, struct uroce_user_object *object);

/* strict_memory.c: a pin stands for the pages that an RNIC would have pinned for an MR. */

/* `*pin` is NULL if there is no need for one. */
int uroce_strict_pin(struct ibv_context *context, void *addr, size_t length, int access,
		     struct uroce_pin **pin);
/* Gives the MR that pin in place of any other. Both of these take NULL, and keep errno. */
void uroce_strict_set_pin(struct uroce_user_mr *mr, struct uroce_pin *pin, uint64_t iova);
void uroce_strict_unpin(struct uroce_pin *pin);
/*
 * These report pins whose pages have been unmapped: one, or all if that has not been done lately.
 */
void uroce_strict_look_at(struct uroce_pin *pin);
void uroce_strict_look_at_all(void);
int uroce_strict_check_buffers(struct ibv_context *context, const char *call,
			       const struct ibv_sge *sges, int count);

#endif
