/* SPDX-License-Identifier: BSD-3-Clause */

/* The extended CQ, from which a program takes one completion at a time and reads it by fields. */
#include "verbs/data_path.h"
#include "verbs/log.h"
#include "verbs/strict.h"
#include "verbs/verbs.h"

#define KNOWN_FIELDS (IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)

static int
next_poll(struct ibv_cq_ex *ex)
{
	struct uroce_user_cq *cq = uroce_user_cq(ibv_cq_ex_to_cq(ex));

	if (!uroce_ring_has_entry(&cq->ring)) {
		/* A poll for no completions only reports an overrun. */
		int result = uroce_poll_cq(&cq->ibv, 0, NULL);

		return result < 0 ? -result : ENOENT;
	}
	if (uroce_unlikely(uroce_context_conf(ex->context)->is_strict) &&
	    !uroce_strict_choose_completion(cq))
		return ENOENT;
	cq->current = *(const struct uroce_cqe *)uroce_ring_entry(&cq->ring, cq->ring.index++);
	uroce_cq_release(cq, cq->current.counts);
	ex->wr_id = cq->current.wc.wr_id;
	ex->status = cq->current.wc.status;
	uroce_log_completion(ex->context, &cq->current.wc);
	return 0;
}

static void
end_poll(struct ibv_cq_ex *ex)
{
	uroce_unlock(ex->context, &uroce_user_cq(ibv_cq_ex_to_cq(ex))->lock);
	uroce_poll_done(ex->context);
}

/* Keeps the CQ's lock if it succeeds. */
static int
first_poll(struct ibv_cq_ex *ex)
{
	int error;

	uroce_lock(ex->context, &uroce_user_cq(ibv_cq_ex_to_cq(ex))->lock);
	error = next_poll(ex);
	if (error != 0)
		uroce_unlock(ex->context, &uroce_user_cq(ibv_cq_ex_to_cq(ex))->lock);
	return error;
}

static int
start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	enum uroce_idle found;
	int error;

	if (attr->comp_mask != 0)
		return uroce_debug_result(
			ex->context, "ibv_start_poll",
			uroce_fail(EINVAL, "comp_mask %#x is unknown", attr->comp_mask));
	error = first_poll(ex);
	if (error != ENOENT)
		return error;
	found = uroce_poll_idle(ex->context);
	if (found == UROCE_IDLE_WORKED)
		return first_poll(ex);
	return found == UROCE_IDLE_GONE ? EIO : ENOENT;
}

#define READER(type, name, field) \
	static type read_##name(struct ibv_cq_ex *ex) \
	{ \
		return uroce_user_cq(ibv_cq_ex_to_cq(ex))->current.field; \
	}
READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned int, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, completion_ts, time_ns)

static struct ibv_cq *
create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;

	if ((attr->wc_flags & ~(uint64_t)KNOWN_FIELDS) ||
	    (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
	    (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return uroce_fail_null(
			EOPNOTSUPP, "an extended CQ has only the standard fields and a timestamp");
	if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
	    (attr->parent_domain == NULL || attr->parent_domain->context != context ||
	     uroce_user_pd(attr->parent_domain)->pd == NULL))
		return uroce_fail_null(EINVAL, "parent_domain is not one of this context's");
	return uroce_create_cq(context, (int)attr->cqe, attr->cq_context, attr->channel,
			       (int)attr->comp_vector);
}

struct ibv_cq_ex *
uroce_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq *cq = create(context, attr);
	struct ibv_cq_ex *ex;

	if (cq == NULL) {
		uroce_debug_result(context, "ibv_create_cq_ex", errno);
		return NULL;
	}
	ex = &uroce_user_cq(cq)->ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	return ex;
}
