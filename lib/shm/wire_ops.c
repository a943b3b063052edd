/* SPDX-License-Identifier: BSD-3-Clause */

#include "shm/wire_ops.h"

#include <stdlib.h>

#include "loop/pass.h"

/* A frame starts at the same place in a line as it does in a ring, so that copies are aligned. */
struct uroce_buffer {
	struct uroce_buffer *next;
	uint32_t len, route;
	alignas(UROCE_CACHE_LINE) uint8_t unused[UROCE_SHM_HEADER_LEN];
	uint8_t data[UROCE_MAX_FRAME];
};

static struct uroce_buffer *
buffer_of(const struct uroce_frame *frame)
{
	return UROCE_CONTAINER_OF(frame->data, struct uroce_buffer, data);
}

static inline struct uroce_buffer *
take_buffer(struct uroce_shm_loop *shm)
{
	struct uroce_buffer *buffer = shm->free;

	if (uroce_unlikely(buffer == NULL))
		return aligned_alloc(alignof(struct uroce_buffer), sizeof(*buffer));
	shm->free = buffer->next;
	return buffer;
}

/* Returns false if there is no memory for all of them. */
static inline bool
replace_used(struct uroce_shm_loop *shm, struct uroce_shm_burst *burst)
{
	for (; burst->used > 0; burst->used--) {
		struct uroce_buffer *buffer = take_buffer(shm);

		if (uroce_unlikely(buffer == NULL))
			return false;
		burst->frames[burst->used - 1].data = buffer->data;
	}
	return true;
}

static inline bool
wire_poll_link(void *wire, struct uroce_wire_link *link)
{
	return false;
}

static inline struct uroce_frame
wire_frame(const struct uroce_buffer *buffer)
{
	return (struct uroce_frame){(uint8_t *)buffer->data, buffer->len, buffer->route};
}

static uint32_t
wire_full_len(const struct uroce_buffer *buffer)
{
	return buffer->len;
}

static struct uroce_buffer *
wire_copy(void *wire, const struct uroce_buffer *buffer)
{
	struct uroce_buffer *copy = take_buffer(wire);

	if (copy != NULL)
		memcpy(copy, buffer, offsetof(struct uroce_buffer, data) + buffer->len);
	return copy;
}

static inline void
wire_discard(void *wire, struct uroce_buffer **buffers, unsigned int count)
{
	struct uroce_shm_loop *shm = wire;

	for (unsigned int i = 0; i < count; i++) {
		buffers[i]->next = shm->free;
		shm->free = buffers[i];
	}
}

static inline unsigned int
wire_lend(void *wire, struct uroce_frame **frames)
{
	struct uroce_shm_loop *shm = wire;

	*frames = shm->tx.frames;
	return replace_used(shm, &shm->tx) ? UROCE_BURST : 0;
}

/* Gives the loop the first `used` buffers of a burst, except those whose frames were cancelled. */
static inline unsigned int
hand_out(struct uroce_shm_loop *shm, struct uroce_shm_burst *burst, unsigned int used,
	 struct uroce_buffer **buffers)
{
	unsigned int count = 0;

	burst->used = used;
	for (unsigned int i = 0; i < used; i++) {
		struct uroce_buffer *buffer = buffer_of(&burst->frames[i]);

		buffer->len = burst->frames[i].len;
		buffer->route = burst->frames[i].route;
		if (uroce_likely(buffer->len != 0))
			buffers[count++] = buffer;
		else
			wire_discard(shm, &buffer, 1);
	}
	return count;
}

static inline unsigned int
wire_claim(void *wire, unsigned int used, struct uroce_buffer **buffers)
{
	return hand_out(wire, &((struct uroce_shm_loop *)wire)->tx, used, buffers);
}

static inline unsigned int
wire_transmit(void *wire, struct uroce_buffer **buffers, unsigned int count)
{
	struct uroce_frame frames[UROCE_BACKLOG_SIZE];

	for (unsigned int i = 0; i < count; i++)
		frames[i] = wire_frame(buffers[i]);
	if (uroce_likely(count != 0))
		uroce_shm_send(&((struct uroce_shm_loop *)wire)->wire, frames, count);
	wire_discard(wire, buffers, count);
	return count;
}

static inline unsigned int
wire_receive(void *wire, struct uroce_buffer **buffers)
{
	struct uroce_shm_loop *shm = wire;

	if (!uroce_shm_poll(&shm->wire) || uroce_unlikely(!replace_used(shm, &shm->rx)))
		return 0;
	return hand_out(shm, &shm->rx, uroce_shm_receive(&shm->wire, shm->rx.frames, UROCE_BURST),
			buffers);
}

static inline void
wire_read(struct uroce_buffer **buffers, unsigned int count, struct uroce_rx_burst *burst)
{
	for (unsigned int i = 0; i < count; i++)
		burst->frames[i] = (struct uroce_frame){buffers[i]->data, buffers[i]->len};
	burst->count = count;
}

static inline void
wire_release(void *wire, struct uroce_buffer **buffers, unsigned int count,
	     const struct uroce_rx_burst *burst)
{
	wire_discard(wire, buffers, count);
}

#define OPERATIONS \
	.poll_link = wire_poll_link, .frame = wire_frame, .full_len = wire_full_len, \
	.copy = wire_copy, .discard = wire_discard, .lend = wire_lend, .claim = wire_claim, \
	.transmit = wire_transmit, .receive = wire_receive, .read = wire_read, \
	.release = wire_release

static const struct uroce_wire_ops ethernet_ops = {OPERATIONS};
static const struct uroce_wire_ops infiniband_ops = {OPERATIONS, .is_infiniband = true};

static unsigned int
pass_ethernet(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return uroce_loop_pass(&shm->loop, &ethernet_ops, now_ns);
}

static unsigned int
send_ethernet(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return uroce_pass_send(&shm->loop, &ethernet_ops, now_ns);
}

static unsigned int
pass_infiniband(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return uroce_loop_pass(&shm->loop, &infiniband_ops, now_ns);
}

static unsigned int
send_infiniband(struct uroce_shm_loop *shm, uint64_t now_ns)
{
	return uroce_pass_send(&shm->loop, &infiniband_ops, now_ns);
}

void
uroce_shm_loop_init(struct uroce_shm_loop *shm, struct uroce_lane *lane,
		    const struct uroce_impairment_conf *impairment)
{
	bool is_infiniband = lane->device->conf.network == UROCE_NETWORK_INFINIBAND;

	shm->pass = is_infiniband ? pass_infiniband : pass_ethernet;
	shm->send = is_infiniband ? send_infiniband : send_ethernet;
	uroce_loop_init(&shm->loop, &(struct uroce_loop_conf){
					    lane, is_infiniband ? &infiniband_ops : &ethernet_ops,
					    shm, .impairment = *impairment});
	uroce_lane_set_link(lane, true, lane->core.port_mtu);
	shm->tx = shm->rx = (struct uroce_shm_burst){.used = UROCE_BURST};
	shm->free = NULL;
}

void
uroce_shm_loop_fini(struct uroce_shm_loop *shm)
{
	uroce_loop_fini(&shm->loop);
	for (unsigned int i = shm->tx.used; i < UROCE_BURST; i++)
		free(buffer_of(&shm->tx.frames[i]));
	for (unsigned int i = shm->rx.used; i < UROCE_BURST; i++)
		free(buffer_of(&shm->rx.frames[i]));
	while (shm->free != NULL)
		free(take_buffer(shm));
}
