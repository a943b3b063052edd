/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The protocol. Each side WRITEs its bytes into a buffer that the other has offered. A WRITE with
 * immediate takes a receive, so data also needs a credit. Control messages need none, and rely on
 * RNR retries.
 */
#include <byteswap.h>
#include <endian.h>
#include <fcntl.h>

#include "rs.h"

#define VERSION 1
#define IS_BIG_ENDIAN 1
#define HAS_IOMAPS 2
#define OWN_BYTE_ORDER (BYTE_ORDER == BIG_ENDIAN ? IS_BIG_ENDIAN : 0)
/* An iomap size with this bit counts in 256s. */
#define IOMAPS_ARE_SCALED 0x80

#define OP_SHIFT 29
#define VALUE_MASK ((UINT32_C(1) << OP_SHIFT) - 1)
#define CONTROL_ENTRIES 4 /* in each queue, beyond those for data */
#define LONGEST_MESSAGE (64 << 10)
#define COMPLETIONS_AT_ONCE 16
/* A send's wr_id is the bytes that it holds in the ring. */
#define RECEIVE_ID UINT64_MAX

static struct ibv_mr *
register_new(struct ibv_pd *pd, size_t size, int access)
{
	void *bytes = calloc(1, size);
	struct ibv_mr *mr = bytes != NULL ? ibv_reg_mr(pd, bytes, size, access) : NULL;

	if (mr == NULL)
		free(bytes);
	return mr;
}

static void
free_registered(struct ibv_mr *mr)
{
	void *bytes = mr != NULL ? mr->addr : NULL;

	if (mr != NULL && ibv_dereg_mr(mr) == 0)
		free(bytes);
}

static int
post_receive(const struct rs *rs)
{
	return ibv_post_recv(rs->id->qp, &(struct ibv_recv_wr){.wr_id = RECEIVE_ID},
			     &(struct ibv_recv_wr *){NULL});
}

static bool
create_queues(struct rs *rs)
{
	const struct rs_options *options = &rs->options;
	struct rs_stream *stream = &rs->stream;
	struct ibv_qp_init_attr attr = {
		.cap = {options->sq_size + CONTROL_ENTRIES, options->rq_size + CONTROL_ENTRIES, 1,
			1, UROCE_MAX(options->inline_size, sizeof(struct rs_iomap))},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	stream->channel = ibv_create_comp_channel(rs->id->verbs);
	if (stream->channel == NULL || fcntl(stream->channel->fd, F_SETFL, O_NONBLOCK) != 0)
		return false;
	attr.send_cq = attr.recv_cq = stream->cq =
		ibv_create_cq(rs->id->verbs, (int)(attr.cap.max_send_wr + attr.cap.max_recv_wr),
			      NULL, stream->channel, 0);
	if (stream->cq == NULL || rdma_create_qp(rs->id, NULL, &attr) != 0)
		return false;
	for (uint32_t i = 0; i < options->rq_size + CONTROL_ENTRIES; i++)
		if (post_receive(rs) != 0)
			return false;
	return true;
}

static struct rs_sge
swapped_if(bool swaps, struct rs_sge sge)
{
	return swaps ? (struct rs_sge){bswap_64(sge.addr), bswap_32(sge.key), bswap_32(sge.length)}
		     : sge;
}

/* To or from the network's byte order. */
static struct rs_sge
converted(struct rs_sge sge)
{
	return swapped_if(BYTE_ORDER != BIG_ENDIAN, sge);
}

static struct rs_sge
take_half(struct rs_stream *stream)
{
	const struct ibv_mr *mr = stream->receive_mr;
	uint32_t half = mr->length / 2;

	stream->unoffered -= half;
	return (struct rs_sge){(uintptr_t)mr->addr + (uint64_t)(stream->next_half++ % 2) * half,
			       mr->rkey, half};
}

int
rs_stream_open(struct rs *rs, struct rs_conn_data *ours)
{
	const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct rs_stream *stream = &rs->stream;
	struct ibv_pd *pd = rs->id->pd;

	if ((stream->send_mr = register_new(pd, rs->options.send_size, 0)) == NULL ||
	    (stream->receive_mr = register_new(pd, rs->options.receive_size, writable)) == NULL ||
	    (stream->targets_mr =
		     ibv_reg_mr(pd, &stream->targets, sizeof(stream->targets), writable)) == NULL ||
	    !create_queues(rs))
		return errno;
	stream->unoffered = rs->options.receive_size;
	*ours = (struct rs_conn_data){
		.version = VERSION,
		.flags = OWN_BYTE_ORDER | HAS_IOMAPS,
		.credits = htobe16(rs->options.rq_size),
		.iomap_size = rs->options.iomap_size,
		.target_sgl = converted((struct rs_sge){(uintptr_t)&stream->targets,
							stream->targets_mr->rkey, RS_TARGET_SGES}),
		.data_buf = converted(take_half(stream)),
	};
	return 0;
}

/* The peer's first buffer counts as having come through the first entry of the SGL. */
int
rs_stream_meet(struct rs *rs, const void *private_data, size_t len)
{
	struct rs_stream *stream = &rs->stream;
	struct rs_conn_data theirs = {0};

	if (len >= sizeof(theirs))
		memcpy(&theirs, private_data, sizeof(theirs));
	stream->peer_sgl = converted(theirs.target_sgl);
	if (theirs.version != VERSION || stream->peer_sgl.length == 0)
		return EPROTO;
	stream->swaps = (theirs.flags & IS_BIG_ENDIAN) != OWN_BYTE_ORDER;
	stream->credit_limit = be16toh(theirs.credits);
	stream->target = converted(theirs.data_buf);
	stream->next_target = stream->next_slot = 1;
	if (theirs.flags & HAS_IOMAPS)
		stream->peer_iomap_count =
			theirs.iomap_size > IOMAPS_ARE_SCALED ? RS_MAX_IOMAPS : theirs.iomap_size;
	return 0;
}

void
rs_stream_close(struct rs *rs)
{
	struct rs_stream *stream = &rs->stream;

	rdma_destroy_qp(rs->id);
	if (stream->cq != NULL)
		ibv_destroy_cq(stream->cq);
	if (stream->channel != NULL)
		ibv_destroy_comp_channel(stream->channel);
	for (size_t i = 0; i < RS_MAX_IOMAPS; i++)
		if (stream->mapped[i] != NULL)
			ibv_dereg_mr(stream->mapped[i]);
	if (stream->targets_mr != NULL)
		ibv_dereg_mr(stream->targets_mr);
	free_registered(stream->send_mr);
	free_registered(stream->receive_mr);
}

void
rs_break(struct rs *rs, int error)
{
	if (!rs->peer_has_gone)
		rs->error = error;
	rs->peer_has_gone = rs->reads_ended = true;
}

static void
post(struct rs *rs, struct ibv_send_wr *wr, struct ibv_sge from, const struct rs_sge *to)
{
	wr->sg_list = &from;
	wr->num_sge = from.length != 0;
	wr->wr.rdma.remote_addr = to->addr;
	wr->wr.rdma.rkey = to->key;
	if (ibv_post_send(rs->id->qp, wr, &(struct ibv_send_wr *){NULL}) == 0)
		rs->stream.outstanding++;
	else
		rs_break(rs, ECONNRESET);
	wr->sg_list = NULL;
}

/* It writes `len` bytes, perhaps none, at `offset` from the start of the peer's SGL. */
static void
post_control(struct rs *rs, enum rs_op op, uint32_t value, const void *bytes, uint32_t len,
	     uint64_t offset)
{
	const struct rs_sge *sgl = &rs->stream.peer_sgl;

	post(rs,
	     &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
				   .send_flags = IBV_SEND_INLINE,
				   .imm_data = htobe32((uint32_t)op << OP_SHIFT | value)},
	     (struct ibv_sge){(uintptr_t)bytes, len},
	     &(struct rs_sge){sgl->addr + offset, sgl->key});
}

static bool
may_post_control(const struct rs *rs)
{
	return !rs->peer_has_gone && !rs->stream.has_sent_disconnect &&
	       rs->stream.outstanding < rs->options.sq_size + CONTROL_ENTRIES;
}

static void
send_credits(struct rs *rs, bool with_buffer)
{
	struct rs_stream *stream = &rs->stream;
	uint16_t limit = stream->received + rs->options.rq_size;
	uint32_t slot = stream->next_slot % stream->peer_sgl.length;
	struct rs_sge half = {0};

	stream->announced = stream->received;
	if (with_buffer) {
		half = swapped_if(stream->swaps, take_half(stream));
		stream->next_slot = slot + 1;
	}
	post_control(rs, RS_OP_SGL, limit, &half, with_buffer ? sizeof(half) : 0,
		     slot * sizeof(half));
}

static void
send_what_is_due(struct rs *rs)
{
	struct rs_stream *stream = &rs->stream;

	while (stream->unoffered >= rs->options.receive_size / 2 && may_post_control(rs))
		send_credits(rs, true);
	if ((uint16_t)(stream->received - stream->announced) >= rs->options.rq_size / 2 &&
	    may_post_control(rs))
		send_credits(rs, false);
	if (stream->owes_end && may_post_control(rs)) {
		post_control(rs, RS_OP_CONTROL, rs->reads_ended ? RS_DISCONNECT : RS_SHUTDOWN, NULL,
			     0, 0);
		stream->has_sent_disconnect = rs->reads_ended;
		stream->owes_end = false;
	}
	stream->owes_end &= !stream->has_sent_disconnect;
}

static void
on_message(struct rs *rs, enum rs_op op, uint32_t value)
{
	struct rs_stream *stream = &rs->stream;

	stream->received += op == RS_OP_DATA || op == RS_OP_IOMAP;
	if (op == RS_OP_DATA &&
	    value <= rs->options.receive_size - stream->unoffered - stream->readable)
		stream->readable += value;
	else if (op == RS_OP_DATA)
		rs_break(rs, EPROTO);
	else if (op == RS_OP_SGL)
		stream->credit_limit = value;
	else if (op == RS_OP_CONTROL && value == RS_SHUTDOWN)
		rs->reads_ended = true;
	else if (op == RS_OP_CONTROL && value == RS_DISCONNECT)
		rs_break(rs, 0);
}

static void
on_completion(struct rs *rs, const struct ibv_wc *wc)
{
	if (wc->wr_id != RECEIVE_ID) {
		rs->stream.outstanding--;
		rs->stream.send_used -= wc->wr_id;
	} else if (wc->status == IBV_WC_SUCCESS) {
		on_message(rs, be32toh(wc->imm_data) >> OP_SHIFT,
			   be32toh(wc->imm_data) & VALUE_MASK);
		post_receive(rs);
	}
	if (wc->status != IBV_WC_SUCCESS)
		rs_break(rs, ECONNRESET);
}

void
rs_progress(struct rs *rs)
{
	struct ibv_wc wc[COMPLETIONS_AT_ONCE];
	bool has_changed = false;
	int count;

	if (rs->state != RS_CONNECTED)
		return;
	do {
		count = ibv_poll_cq(rs->stream.cq, COMPLETIONS_AT_ONCE, wc);
		for (int i = 0; i < count; i++)
			on_completion(rs, &wc[i]);
		has_changed |= count > 0;
	} while (count > 0);
	if (count < 0)
		rs_break(rs, ECONNRESET);
	send_what_is_due(rs);
	if (has_changed)
		rs_wake_waiters(rs);
}

/* The peer writes an entry's length last, and writes it again only once that buffer is full. */
static void
take_target(struct rs_stream *stream)
{
	struct rs_sge *entry = &stream->targets.sgl[stream->next_target % RS_TARGET_SGES];

	if (stream->target.length != 0 || __atomic_load_n(&entry->length, __ATOMIC_ACQUIRE) == 0)
		return;
	stream->target = *entry;
	entry->length = 0;
	stream->next_target++;
}

uint32_t
rs_send_room(struct rs *rs, bool is_direct)
{
	struct rs_stream *stream = &rs->stream;
	uint32_t room = rs->options.send_size - UROCE_MAX(stream->send_used, stream->send_at);

	/*
	 * Filling each gap that a completion leaves would cut the stream into ever smaller pieces.
	 */
	if (stream->outstanding >= rs->options.sq_size ||
	    stream->send_used > rs->options.send_size / 4 * 3)
		return 0;
	room = UROCE_MIN(room, LONGEST_MESSAGE);
	if (is_direct)
		return room;
	take_target(stream);
	return stream->sent != stream->credit_limit ? UROCE_MIN(room, stream->target.length) : 0;
}

void
rs_send(struct rs *rs, const void *bytes, uint32_t len, const struct rs_sge *to)
{
	struct rs_stream *stream = &rs->stream;
	struct ibv_send_wr wr = {.opcode = to != NULL ? IBV_WR_RDMA_WRITE
						      : IBV_WR_RDMA_WRITE_WITH_IMM,
				 .send_flags = IBV_SEND_INLINE,
				 .imm_data = htobe32(RS_OP_DATA << OP_SHIFT | len)};

	/* The last few bytes of the ring must be used too, or they would limit every message. */
	if (len > rs->options.inline_size || len == rs->options.send_size - stream->send_at) {
		bytes = memcpy((uint8_t *)stream->send_mr->addr + stream->send_at, bytes, len);
		stream->send_at = (stream->send_at + len) % rs->options.send_size;
		stream->send_used += len;
		wr.wr_id = len;
		wr.send_flags = 0;
	}
	post(rs, &wr, (struct ibv_sge){(uintptr_t)bytes, len, stream->send_mr->lkey},
	     to != NULL ? to : &stream->target);
	if (to == NULL) {
		stream->target.addr += len;
		stream->target.length -= len;
		stream->sent++;
	}
}

bool
rs_may_send_iomap(const struct rs *rs)
{
	return rs->stream.outstanding < rs->options.sq_size &&
	       rs->stream.sent != rs->stream.credit_limit;
}

/* The peer's table of mappings follows its SGL. */
void
rs_send_iomap(struct rs *rs, uint32_t index, struct rs_iomap iomap)
{
	struct rs_stream *stream = &rs->stream;

	if (stream->swaps)
		iomap = (struct rs_iomap){bswap_64(iomap.offset), swapped_if(true, iomap.sge)};
	post_control(rs, RS_OP_IOMAP, index, &iomap, sizeof(iomap),
		     stream->peer_sgl.length * sizeof(struct rs_sge) + index * sizeof(iomap));
	stream->sent++;
}

uint32_t
rs_peek(const struct rs *rs, uint32_t skip, void *bytes, size_t len)
{
	const struct rs_stream *stream = &rs->stream;
	const uint8_t *ring = stream->receive_mr->addr;
	uint32_t at = (stream->read_at + skip) % rs->options.receive_size;
	uint32_t count = UROCE_MIN(len, stream->readable - skip);
	uint32_t before_end = UROCE_MIN(count, rs->options.receive_size - at);

	if (count != 0) {
		memcpy(bytes, ring + at, before_end);
		memcpy((uint8_t *)bytes + before_end, ring, count - before_end);
	}
	return count;
}

void
rs_consume(struct rs *rs, uint32_t len)
{
	struct rs_stream *stream = &rs->stream;

	stream->read_at = (stream->read_at + len) % rs->options.receive_size;
	stream->readable -= len;
	stream->unoffered += len;
	send_what_is_due(rs);
}
