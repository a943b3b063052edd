/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/initiator_pvt.h"

#define POLL_BATCH 32
#define RESPONSES_SIZE (NVME_INITIATOR_SLOTS * sizeof(struct nvme_completion))
#define REJECTED_BY_CONSUMER 28
#define CHECK_NS (10 * UROCE_MS)

static int
lose(struct nvme_initiator *initiator, int error)
{
	if (!initiator->is_lost)
		uroce_failure_keep(&initiator->failure, error);
	initiator->is_lost = true;
	return error;
}

static void
release_if_idle(struct nvme_slot *slot)
{
	struct nvme_host_queue *queue = slot->queue;

	if (slot->call == NULL && !slot->is_sending)
		queue->free_slots[queue->free_count++] = slot - queue->slots;
}

static void
on_sent(struct conn_wr *wr, enum ibv_wc_status status)
{
	struct nvme_slot *slot = (struct nvme_slot *)wr;

	if (uroce_unlikely(status != IBV_WC_SUCCESS))
		lose(slot->queue->initiator, uroce_fail(ECONNRESET, "a command was not sent: %s",
							uroce_wc_status_str(status)));
	slot->is_sending = false;
	release_if_idle(slot);
}

static void
post_receive(struct nvme_host_queue *queue, unsigned int index)
{
	struct ibv_sge sge = {(uintptr_t)queue->pages.bytes +
				      index * sizeof(struct nvme_completion),
			      sizeof(struct nvme_completion), queue->pages.mr->lkey};
	struct ibv_recv_wr wr = {index << 1 | (queue - queue->initiator->queues), NULL, &sge, 1},
			   *bad;

	if (ibv_post_recv(queue->qp->ibv, &wr, &bad) != 0)
		lose(queue->initiator, uroce_fail(EIO, "a receive cannot be posted"));
}

static int
await_response(struct nvme_initiator *initiator, struct uroce_cma_event *event)
{
	struct uroce_fabric *fabric = initiator->fabric;
	uint64_t deadline_ns = fabric->now_ns(fabric) + NVME_INITIATOR_TIMEOUT_NS;
	const struct nvme_initiator_conf *conf = &initiator->conf;
	struct nvme_rdma_reject_data rejection;
	int error;

	while ((error = initiator->cm->ops->get_event(initiator->cm, event)) == EAGAIN &&
	       fabric->now_ns(fabric) < deadline_ns)
		fabric->progress(fabric);
	if (error != EAGAIN && (error != 0 || event->cm.event == RDMA_CM_EVENT_CONNECT_RESPONSE ||
				event->cm.event == RDMA_CM_EVENT_ESTABLISHED))
		return error;
	if (error == EAGAIN || event->cm.event != RDMA_CM_EVENT_REJECTED)
		return uroce_fail(ETIMEDOUT, "%s does not answer", conf->address);
	if (fabric_is_iwarp(fabric) ? event->cm.param.conn.private_data_len < sizeof(rejection)
				    : event->cm.status != REJECTED_BY_CONSUMER)
		return uroce_fail(ECONNREFUSED, "no target listens on port %u of %s", conf->port,
				  conf->address);
	memcpy(&rejection, event->private_data, sizeof(rejection));
	return uroce_fail(ECONNREFUSED, "the target has rejected a queue, with status %u",
			  rejection.status);
}

static int
connect_queue(struct nvme_host_queue *queue, uint16_t id, uint16_t size)
{
	struct nvme_initiator *initiator = queue->initiator;
	struct nvme_rdma_request_data data = {0, id, size, size - 1,
					      id != 0 ? initiator->names.cntlid : 0};
	struct rdma_conn_param param = {&data,
					sizeof(data),
					.responder_resources = initiator->fabric->rd_atomic,
					.flow_control = true,
					.retry_count = UROCE_MAX_RETRY_COUNT,
					.rnr_retry_count = UROCE_MAX_RETRY_COUNT,
					.qp_num = queue->qp->ibv->qp_num};
	struct fabric_cm *cm = initiator->cm;
	struct fabric_qp_steps steps;
	struct uroce_cma_event event;
	int error;

	queue->id = cm->ops->connect(cm, initiator->conf.address, initiator->conf.port, &param);
	if (queue->id == NULL)
		return errno;
	if ((error = await_response(initiator, &event)) != 0 ||
	    fabric_is_iwarp(initiator->fabric) ||
	    (error = uroce_fabric_cm_steps(cm, queue->id, &param, &steps)) != 0 ||
	    (error = uroce_fabric_qp_take_steps(initiator->fabric, queue->qp->ibv, &steps)) != 0)
		return error;
	return cm->ops->establish(cm, queue->id);
}

int
uroce_nvme_host_queue_open(struct nvme_initiator *initiator, uint16_t id, uint16_t size)
{
	struct nvme_host_queue *queue = &initiator->queues[id];
	int error =
		uroce_pages_map(initiator->fabric, &queue->pages,
				RESPONSES_SIZE + NVME_INITIATOR_SLOTS * NVME_INITIATOR_MAX_CAPSULE,
				IBV_ACCESS_LOCAL_WRITE, true);

	if (error != 0)
		return error;
	queue->initiator = initiator;
	queue->qp = uroce_conn_qp_create(
		&initiator->group, &(struct conn_qp_conf){IBV_QPT_RC, NVME_INITIATOR_SLOTS,
							  initiator->recv_cq, .recv_depth = size});
	if (queue->qp == NULL)
		return errno;
	for (unsigned int i = NVME_INITIATOR_SLOTS; i-- > 0;) {
		queue->slots[i] =
			(struct nvme_slot){{.done = on_sent,
					    .sge = {(uintptr_t)queue->pages.bytes + RESPONSES_SIZE +
							    i * NVME_INITIATOR_MAX_CAPSULE,
						    .lkey = queue->pages.mr->lkey},
					    .wr.opcode = IBV_WR_SEND},
					   queue};
		release_if_idle(&queue->slots[i]);
		if (i < size)
			post_receive(queue, i);
	}
	return connect_queue(queue, id, size);
}

/* Returns the bytes of data that follow the command. */
static uint32_t
describe_data(const struct nvme_host_queue *queue, const struct nvme_call *call,
	      struct nvme_command *command)
{
	bool is_to_target =
		(command->opcode == NVME_FABRICS ? command->fctype : command->opcode) & 1;

	command->flags = NVME_FLAGS_SGL;
	if (call->len != 0 && is_to_target && call->len <= queue->in_capsule) {
		command->sgl = (struct nvme_sgl){.length = call->len, .type = NVME_SGL_IN_CAPSULE};
		return call->len;
	}
	command->sgl = (struct nvme_sgl){(uintptr_t)call->data, .keyed_length = call->len,
					 .key = call->len != 0 ? call->pages->mr->rkey : 0,
					 .type = NVME_SGL_KEYED};
	return 0;
}

void
uroce_nvme_initiator_start(struct nvme_initiator *initiator, unsigned int index,
			   struct nvme_call *call)
{
	struct nvme_host_queue *queue = &initiator->queues[index];
	struct nvme_command *command;
	struct nvme_slot *slot;
	uint32_t len;

	/* The SENDs that hold the other slots have been answered, so their completions are due. */
	while (uroce_unlikely(queue->free_count == 0)) {
		initiator->fabric->progress(initiator->fabric);
		uroce_conn_group_poll(&initiator->group);
	}
	slot = &queue->slots[queue->free_slots[--queue->free_count]];
	command = (struct nvme_command *)(uintptr_t)slot->wr.sge.addr;
	*command = call->command;
	command->cid = slot - queue->slots;
	len = call->raw_len != 0 ? call->raw_len
				 : sizeof(*command) + describe_data(queue, call, command);
	if (len > sizeof(*command))
		memcpy(command + 1, call->data, len - sizeof(*command));
	call->is_done = false;
	slot->call = call;
	slot->is_sending = true;
	slot->wr.sge.length = len;
	queue->outstanding++;
	conn_qp_enqueue(queue->qp, &slot->wr);
}

static void
take_response(struct nvme_initiator *initiator, const struct ibv_wc *wc)
{
	struct nvme_host_queue *queue = &initiator->queues[wc->wr_id & 1];
	struct nvme_completion response =
		((struct nvme_completion *)queue->pages.bytes)[wc->wr_id >> 1];
	struct nvme_slot *slot = &queue->slots[response.cid % NVME_INITIATOR_SLOTS];
	struct nvme_call *call = slot->call;

	if (uroce_unlikely(wc->status != IBV_WC_SUCCESS)) {
		lose(initiator, uroce_fail(ECONNRESET, "the connection has failed: %s",
					   uroce_wc_status_str(wc->status)));
		return;
	}
	if (uroce_unlikely(wc->byte_len != sizeof(response) ||
			   response.cid >= NVME_INITIATOR_SLOTS || call == NULL)) {
		lose(initiator, uroce_fail(EPROTO, "the target has sent a response to no command"));
		return;
	}
	post_receive(queue, wc->wr_id >> 1);
	slot->call = NULL;
	release_if_idle(slot);
	queue->outstanding--;
	initiator->completed += call != &initiator->keep_alive;
	call->status = response.status >> 1;
	call->result = response.result;
	call->is_done = true;
	if (call->on_done != NULL)
		call->on_done(call);
}

static uroce_cold void
check(struct nvme_initiator *initiator, uint64_t now_ns)
{
	unsigned int outstanding =
		initiator->queues[0].outstanding + initiator->queues[1].outstanding;
	struct uroce_cma_event event;
	int error = initiator->cm->ops->get_event(initiator->cm, &event);

	initiator->check_ns = now_ns + CHECK_NS;
	if (error != EAGAIN)
		lose(initiator,
		     error != 0 ? error : uroce_fail(ECONNRESET, "the target has disconnected"));
	if (outstanding == 0 || initiator->completed != initiator->completed_at_check)
		initiator->active_ns = now_ns;
	initiator->completed_at_check = initiator->completed;
	if (now_ns - initiator->active_ns > NVME_INITIATOR_TIMEOUT_NS)
		lose(initiator, uroce_fail(ETIMEDOUT, "the target has not responded for 30 s"));
	if (now_ns >= initiator->keep_alive_ns && initiator->keep_alive.is_done) {
		initiator->keep_alive_ns = now_ns + initiator->conf.keep_alive_ms * UROCE_MS / 3;
		uroce_nvme_initiator_start(initiator, 0, &initiator->keep_alive);
	}
}

int
uroce_nvme_initiator_poll(struct nvme_initiator *initiator)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = ibv_poll_cq(initiator->recv_cq, POLL_BATCH, wcs);
	uint64_t now_ns;

	for (int i = 0; i < count; i++)
		take_response(initiator, &wcs[i]);
	uroce_conn_group_flush(&initiator->group);
	uroce_conn_group_poll(&initiator->group);
	now_ns = initiator->fabric->now_ns(initiator->fabric);
	if (uroce_unlikely(now_ns >= initiator->check_ns))
		check(initiator, now_ns);
	return uroce_likely(!initiator->is_lost) ? UROCE_MAX(count, 0)
						 : -uroce_failure_raise(&initiator->failure);
}

int
uroce_nvme_initiator_call(struct nvme_initiator *initiator, unsigned int queue,
			  struct nvme_call *call)
{
	int result;

	if (initiator->is_lost)
		return uroce_failure_raise(&initiator->failure);
	uroce_nvme_initiator_start(initiator, queue, call);
	while ((result = uroce_nvme_initiator_poll(initiator)) >= 0 && !call->is_done)
		initiator->fabric->progress(initiator->fabric);
	if (call->is_done && call->status == NVME_SUCCESS)
		return 0;
	return !call->is_done ? -result
			      : uroce_fail(EIO, "the target answers with status %#x: %s",
					   call->status & NVME_STATUS_MASK,
					   uroce_nvme_status_text(call->status));
}
