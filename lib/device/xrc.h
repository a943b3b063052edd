/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * XRC domains, and the receiving QPs in them. Contexts of one user and one lane share a domain by
 * opening the same file.
 *
 * A receiving QP has holders: the context that made it, and those that have opened it. It lasts as
 * long as any does, and one of them is its owner. It works in the context whose SRQ its latest
 * request named, which need not hold it, but always has its domain open.
 */

#ifndef UROCE_DEVICE_XRC_H
#define UROCE_DEVICE_XRC_H

#include "device/context.h"

/* One opening of a domain. */
struct uroce_device_xrcd {
	struct uroce_object object;
	struct uroce_context *context;
	uint32_t domain; /* a number that is unique in the lane, and never 0 */
	bool is_shared;
	struct uroce_xrc_file file;
	LIST_ENTRY(uroce_device_xrcd) link; /* in the lane's list, if it is shared */
};

struct uroce_xrc_holder {
	LIST_ENTRY(uroce_xrc_holder) qp_link, context_link;
	struct uroce_core_qp *qp;
	struct uroce_context *context;
	uint32_t xrcd; /* its handle */
	uint32_t cookie;
};

/* Makes the context a holder, with the command's cookie and domain. Returns 0 or ENOMEM. */
int uroce_xrc_hold(struct uroce_context *context, struct uroce_core_qp *qp,
		   const struct uroce_command *command);
/* The context's holder with that cookie, else any of the context's, else NULL. */
struct uroce_xrc_holder *uroce_xrc_find_holder(const struct uroce_context *context,
					       struct uroce_core_qp *qp, uint32_t cookie);
/* Frees the holder, and the QP if that was its last. */
void uroce_xrc_let_go(struct uroce_xrc_holder *holder);

/* The context that has that SRQ in the QP's shared domain; or NULL. */
struct uroce_core_context *uroce_xrc_find_srq(const struct uroce_lane *lane,
					      const struct uroce_core_qp *qp, uint32_t srqn);
/* A number that no SRQ of the shared domain has, and for which the context's table has a slot. */
uint32_t uroce_xrc_next_srqn(const struct uroce_device_xrcd *xrcd);
/* Fails the QPs that are half way through a message for the SRQ. */
void uroce_xrc_on_srq_destroyed(struct uroce_context *context, const struct uroce_device_srq *srq);

/* For a context that is closing and holds no QP: destroys what other contexts could reach. */
void uroce_xrc_leave_domains(struct uroce_context *context);
/* Whether a context that shares a domain with this one is suspended. */
bool uroce_xrc_has_suspended(const struct uroce_context *context);

#endif
