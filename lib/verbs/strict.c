/* SPDX-License-Identifier: BSD-3-Clause */

/* The rules for queues. A ConnectX's sizes are those that rdma-core's mlx5 provider works out. */
#include "verbs/strict.h"

#include <ctype.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>

#include "verbs/cancel.h"
#include "verbs/data_path.h"
#include "verbs/log.h"

/* A send queue is a power of two of blocks. A request takes whole blocks, with its own headers. */
#define BLOCK 64
#define MAX_BLOCKS 32768
#define MAX_REQUEST 1024
#define CONNECTED_HEADERS 192
#define DATAGRAM_HEADERS 64
#define INLINE_HEADER 4

/* A completion may overtake this many of other queues. */
#define REORDERING 16
/* One look in this many finds nothing, in a CQ for which nobody can be waiting for an event. */
#define LOOKS_FOR_A_DELAY 8

int
uroce_strict_from_environment(struct uroce_context_conf *conf)
{
	const char *seed = secure_getenv("UROCE_STRICT");
	char *end;

	conf->is_strict = seed != NULL && *seed != '\0';
	if (!conf->is_strict)
		return 0;
	conf->seed = strtoull(seed, &end, 10);
	if (isdigit((unsigned char)*seed) && *end == '\0')
		return 0;
	return uroce_fail(EINVAL, "UROCE_STRICT is a seed, such as 1, and not '%s'", seed);
}

int
uroce_strict_refuse(atomic_bool *has_printed, const char *call, int error)
{
	UROCE_NO_CANCEL;

	if (!atomic_exchange(has_printed, true))
		fprintf(stderr, "uroce --strict: %s: %s\n", call, uroce_last_error());
	errno = error;
	return error;
}

static bool
is_strict(const struct ibv_context *context)
{
	return uroce_context_conf(context)->is_strict;
}

static uint32_t
headers_of(enum ibv_qp_type type)
{
	return type == IBV_QPT_UD ? DATAGRAM_HEADERS : CONNECTED_HEADERS;
}

static uint64_t
request_size(enum ibv_qp_type type, const struct ibv_qp_cap *cap)
{
	uint64_t inline_size =
		cap->max_inline_data != 0 ? INLINE_HEADER + (uint64_t)cap->max_inline_data : 0;

	return uroce_align_up(
		headers_of(type) + UROCE_MAX(inline_size,
					     (uint64_t)cap->max_send_sge * sizeof(struct ibv_sge)),
		BLOCK);
}

int
uroce_strict_check_capacities(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t most_inline = MAX_REQUEST - headers_of(attr->qp_type) - INLINE_HEADER;
	uint64_t size = request_size(attr->qp_type, &attr->cap);

	if (!is_strict(context) || attr->qp_type == IBV_QPT_XRC_RECV)
		return 0;
	if (attr->cap.max_inline_data > most_inline)
		return UROCE_STRICT_REFUSE("ibv_create_qp", EINVAL,
					   "max_inline_data is %u, and a ConnectX takes at most %u",
					   attr->cap.max_inline_data, most_inline);
	if (size <= MAX_REQUEST && attr->cap.max_send_wr * size > (uint64_t)MAX_BLOCKS * BLOCK)
		return UROCE_STRICT_REFUSE(
			"ibv_create_qp", EINVAL,
			"max_send_wr is %u, and a ConnectX's send queue holds only "
			"%" PRIu64 " requests with these SGEs and inline bytes",
			attr->cap.max_send_wr, (uint64_t)MAX_BLOCKS * BLOCK / size);
	return 0;
}

static int
by_number(const void *left, const void *right)
{
	return (int)((const struct ibv_qp *)left)->qp_num -
	       (int)((const struct ibv_qp *)right)->qp_num;
}

int
uroce_strict_adopt_qp(struct uroce_user_qp *qp, const struct ibv_qp_cap *asked)
{
	struct ibv_context *context = qp->ibv.context;
	enum ibv_qp_type type = qp->ibv.qp_type;
	uint32_t size = request_size(type, asked), room = size - headers_of(type);
	struct ibv_qp_cap *cap = &qp->cap;
	bool is_added;

	if (!is_strict(context) || type == IBV_QPT_XRC_RECV)
		return 0;
	cap->max_send_wr =
		UROCE_MIN(cap->max_send_wr,
			  uroce_round_up_pow2(UROCE_MAX(asked->max_send_wr, 1) * size) / size);
	cap->max_send_sge = UROCE_MIN(cap->max_send_sge, UROCE_MAX(asked->max_send_sge, 1));
	cap->max_inline_data =
		UROCE_MIN(cap->max_inline_data, room != 0 ? room - INLINE_HEADER : 0);
	pthread_mutex_lock(&context->mutex);
	is_added = tsearch(&qp->ibv, &uroce_user_context(context)->strict_qps, by_number) != NULL;
	pthread_mutex_unlock(&context->mutex);
	return is_added ? 0 : ENOMEM;
}

void
uroce_strict_forget(struct ibv_context *context, struct uroce_user_object *object)
{
	uroce_strict_unpin(object->pin);
	object->pin = NULL; /* the object may be kept, and be destroyed after its context */
	if (object->kind != UROCE_KIND_QP)
		return;
	pthread_mutex_lock(&context->mutex);
	tdelete(&((struct uroce_user_qp *)object)->ibv, &uroce_user_context(context)->strict_qps,
		by_number);
	pthread_mutex_unlock(&context->mutex);
}

int
uroce_strict_check_depth(struct ibv_context *context, unsigned int depth)
{
	if (!is_strict(context) || depth <= UROCE_RNIC_RD_ATOMIC)
		return 0;
	return UROCE_STRICT_REFUSE("connecting a QP", EINVAL,
				   "%u READs and atomics in flight were asked for, and a ConnectX "
				   "allows %d: see max_qp_rd_atom",
				   depth, UROCE_RNIC_RD_ATOMIC);
}

int
uroce_strict_check_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	return uroce_strict_check_depth(
		qp->context,
		UROCE_MAX(mask & IBV_QP_MAX_QP_RD_ATOMIC ? attr->max_rd_atomic : 0,
			  mask & IBV_QP_MAX_DEST_RD_ATOMIC ? attr->max_dest_rd_atomic : 0));
}

int
uroce_strict_check_request(struct uroce_user_qp *qp, const struct ibv_send_wr *wr)
{
	const char *call = "ibv_post_send";
	uint8_t traits = uroce_wr_kinds[wr->opcode % UROCE_WR_OPCODES].traits;
	bool is_inline = (wr->send_flags & IBV_SEND_INLINE) && (traits & UROCE_WR_GATHERS);
	uint64_t length = 0;

	if (qp->sq.capacity != 0 && qp->sq.index - qp->sq_held >= qp->cap.max_send_wr)
		return UROCE_STRICT_REFUSE(
			call, ENOMEM,
			"the send queue of QP %#x is full. Each of its %u entries "
			"is free only once its own or a later completion has been "
			"polled, so signal more often, or poll",
			qp->ibv.qp_num, qp->cap.max_send_wr);
	if (traits & UROCE_WR_LOCAL)
		return 0;
	if ((uint32_t)wr->num_sge > qp->cap.max_send_sge)
		return UROCE_STRICT_REFUSE(call, EINVAL,
					   "%d SGEs were posted, and max_send_sge is %u",
					   wr->num_sge, qp->cap.max_send_sge);
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (is_inline && length > qp->cap.max_inline_data)
		return UROCE_STRICT_REFUSE(call, EINVAL,
					   "%" PRIu64
					   " bytes were posted inline, and max_inline_data is %u",
					   length, qp->cap.max_inline_data);
	if (length > UROCE_STRICT_MESSAGE)
		return UROCE_STRICT_REFUSE(call, EINVAL,
					   "the message has %" PRIu64 " bytes, and a ConnectX's "
					   "max_msg_sz is 1 GiB",
					   length);
	return is_inline ? 0
			 : uroce_strict_check_buffers(qp->ibv.context, call, wr->sg_list,
						      wr->num_sge);
}

static int
strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	int error = 0;

	uroce_lock(qp->context, &uroce_user_qp(qp)->sq_lock);
	while (wr != NULL && (error = uroce_stage_send(qp, wr)) == 0)
		wr = wr->next;
	if (error != 0)
		*bad_wr = wr;
	if (uroce_user_qp(qp)->sq.capacity != 0)
		uroce_publish_sends(qp);
	uroce_unlock(qp->context, &uroce_user_qp(qp)->sq_lock);
	return uroce_debug_result(qp->context, "ibv_post_send", error);
}

static int
post_one_receive(struct uroce_user_qp *qp, struct ibv_recv_wr wr)
{
	const char *call = "ibv_post_recv";
	int error = 0;

	if (qp->rq.capacity != 0 && qp->rq.index - qp->rq_held >= qp->rq.capacity)
		return UROCE_STRICT_REFUSE(
			call, ENOMEM,
			"the receive queue of QP %#x is full. Each of its %u entries "
			"is free only once its completion has been polled",
			qp->ibv.qp_num, qp->rq.capacity);
	wr.next = NULL;
	if ((uint32_t)wr.num_sge <= qp->cap.max_recv_sge)
		error = uroce_strict_check_buffers(qp->ibv.context, call, wr.sg_list, wr.num_sge);
	return error != 0 ? error : uroce_post_recv(&qp->ibv, &wr, &(struct ibv_recv_wr *){NULL});
}

static int
strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error = 0;

	uroce_lock(qp->context, &uroce_user_qp(qp)->rq_lock);
	while (wr != NULL && (error = post_one_receive(uroce_user_qp(qp), *wr)) == 0)
		wr = wr->next;
	if (error != 0)
		*bad_wr = wr;
	uroce_unlock(qp->context, &uroce_user_qp(qp)->rq_lock);
	return uroce_debug_result(qp->context, "ibv_post_recv", error);
}

/* The next of the CQ's own sequence of choices, from 0 to below `count`. It is SplitMix64. */
static uint32_t
choose(struct uroce_user_cq *cq, uint32_t count)
{
	uint64_t x = (uroce_context_conf(cq->ibv.context)->seed << 32) + cq->base.entry.id +
		     ++cq->choices * UINT64_C(0x9e3779b97f4a7c15);

	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return (x ^ x >> 31) % count;
}

static struct uroce_cqe *
waiting(const struct uroce_user_cq *cq, uint32_t place)
{
	return uroce_ring_entry(&cq->ring, cq->ring.index + place);
}

static bool
is_of_one_queue(const struct ibv_wc *one, const struct ibv_wc *other)
{
	return one->qp_num == other->qp_num && !((one->opcode ^ other->opcode) & IBV_WC_RECV);
}

/* A request that has failed completes even if it was not signalled. */
static void
free_send_entries(struct uroce_user_qp *qp, const struct ibv_wc *wc)
{
	uint32_t posted = atomic_load(&qp->sq.shared->tail);
	bool is_its_own = false;

	while (!is_its_own && qp->sq_held != posted) {
		const struct uroce_send_wqe *wqe = uroce_ring_entry(&qp->sq, qp->sq_held);

		is_its_own = qp->signal_all || (wqe->flags & IBV_SEND_SIGNALED) ||
			     (wc->status != IBV_WC_SUCCESS && wqe->wr_id == wc->wr_id);
		qp->sq_held++;
	}
}

static void
free_entries(struct ibv_context *context, const struct uroce_cqe *cqe)
{
	struct ibv_qp key = {.qp_num = cqe->wc.qp_num}, **found;

	pthread_mutex_lock(&context->mutex);
	found = tfind(&key, &uroce_user_context(context)->strict_qps, by_number);
	if (found != NULL && (cqe->wc.opcode & IBV_WC_RECV))
		uroce_user_qp(*found)->rq_held += cqe->counts.receives;
	else if (found != NULL)
		free_send_entries(uroce_user_qp(*found), &cqe->wc);
	pthread_mutex_unlock(&context->mutex);
}

bool
uroce_strict_choose_completion(struct uroce_user_cq *cq)
{
	uint32_t count = uroce_ring_count(&cq->ring), place = 0;
	struct uroce_cqe chosen;

	if (cq->ibv.channel == NULL && choose(cq, LOOKS_FOR_A_DELAY) == 0)
		return false;
	chosen = *waiting(cq, choose(cq, UROCE_MIN(count, REORDERING)));
	while (!is_of_one_queue(&waiting(cq, place)->wc, &chosen.wc))
		place++;
	for (chosen = *waiting(cq, place); place > 0; place--)
		*waiting(cq, place) = *waiting(cq, place - 1);
	*waiting(cq, 0) = chosen;
	free_entries(cq->ibv.context, &chosen);
	return true;
}

/* Of a completion in error, an RNIC writes only the fields that ibv_poll_cq(3) promises. */
static void
copy_completion(struct ibv_wc *to, const struct ibv_wc *from)
{
	if (from->status == IBV_WC_SUCCESS)
		*to = *from;
	to->wr_id = from->wr_id;
	to->status = from->status;
	to->vendor_err = from->vendor_err;
	to->qp_num = from->qp_num;
}

static int
poll_once(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	struct uroce_user_cq *own = uroce_user_cq(cq);
	int count = 0, result;
	struct ibv_wc one;

	uroce_lock(cq->context, &uroce_user_cq(cq)->lock);
	while (count < most && uroce_ring_has_entry(&own->ring) &&
	       uroce_strict_choose_completion(own) && uroce_poll_cq(cq, 1, &one) == 1)
		copy_completion(&wc[count++], &one);
	/* A poll for no completions only reports an overrun. */
	result = count != 0 ? count : uroce_poll_cq(cq, 0, NULL);
	uroce_unlock(cq->context, &uroce_user_cq(cq)->lock);
	return result;
}

static int
strict_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	uroce_strict_look_at_all();
	return uroce_poll_with(poll_once, cq, most, wc);
}

void
uroce_strict_install(struct ibv_context *context)
{
	uroce_user_context(context)->port.max_rd_atomic = UROCE_RNIC_RD_ATOMIC;
	context->ops.post_send = strict_post_send;
	context->ops.post_recv = strict_post_recv;
	context->ops.poll_cq = strict_poll_cq;
}
