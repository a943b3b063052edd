/* SPDX-License-Identifier: BSD-3-Clause */

#include "memory_wire.h"

#include <assert.h>

#include "wire/parse.h"

static struct memory_slot *
slot_of(const struct uroce_buffer *buffer)
{
	struct memory_slot *slot = (struct memory_slot *)buffer;

	/* Otherwise the loop is using a buffer that it has given back. */
	assert(slot->in_use);
	return slot;
}

static unsigned int
push(struct memory_queue *queue, unsigned int size, struct uroce_buffer **buffers,
     unsigned int count)
{
	unsigned int done = 0;

	while (done < count && queue->tail - queue->head < size)
		queue->slots[queue->tail++ % MEMORY_WIRE_SLOTS] = slot_of(buffers[done++]);
	return done;
}

static unsigned int
pop(struct memory_queue *queue, struct uroce_buffer **buffers)
{
	unsigned int count = 0;

	while (count < UROCE_BURST && queue->head != queue->tail)
		buffers[count++] =
			(struct uroce_buffer *)queue->slots[queue->head++ % MEMORY_WIRE_SLOTS];
	return count;
}

static struct uroce_buffer *
store(struct memory_wire *wire, struct uroce_frame frame)
{
	for (struct memory_slot *slot = wire->slots; slot < wire->slots + wire->slot_count;
	     slot++) {
		if (slot->in_use)
			continue;
		slot->in_use = true;
		slot->frame = frame;
		slot->frame.data = memcpy(slot->bytes, frame.data, frame.len);
		return (struct uroce_buffer *)slot;
	}
	return NULL;
}

static bool
wire_poll_link(void *arg, struct uroce_wire_link *link)
{
	struct memory_wire *wire = arg;
	bool changed = wire->link_up != wire->reported_up;

	wire->reported_up = wire->link_up;
	*link = (struct uroce_wire_link){wire->link_up, UROCE_MAX_MTU};
	return changed;
}

static struct uroce_frame
wire_frame(const struct uroce_buffer *buffer)
{
	return slot_of(buffer)->frame;
}

static uint32_t
wire_full_len(const struct uroce_buffer *buffer)
{
	return slot_of(buffer)->frame.len;
}

static struct uroce_buffer *
wire_copy(void *arg, const struct uroce_buffer *buffer)
{
	((struct memory_wire *)arg)->copies++;
	return store(arg, slot_of(buffer)->frame);
}

static void
wire_discard(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		slot_of(buffers[i])->in_use = false;
}

static unsigned int
wire_lend(void *arg, struct uroce_frame **frames)
{
	struct memory_wire *wire = arg;
	unsigned int room = 0;

	for (unsigned int i = 0; i < wire->slot_count && room < UROCE_BURST; i++) {
		if (wire->slots[i].in_use)
			continue;
		wire->lent[room] = &wire->slots[i];
		wire->lent_frames[room++].data = wire->slots[i].bytes;
	}
	*frames = wire->lent_frames;
	return room;
}

static unsigned int
wire_claim(void *arg, unsigned int used, struct uroce_buffer **buffers)
{
	struct memory_wire *wire = arg;
	unsigned int count = 0;

	for (unsigned int i = 0; i < used; i++) {
		struct memory_slot *slot = wire->lent[i];

		slot->frame = wire->lent_frames[i];
		slot->in_use = slot->frame.len != 0;
		if (slot->in_use)
			buffers[count++] = (struct uroce_buffer *)slot;
	}
	return count;
}

static unsigned int
wire_transmit(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	struct memory_wire *wire = arg;

	return wire->link_up ? push(&wire->peer->arrived, wire->queue_size, buffers, count) : 0;
}

static unsigned int
wire_receive(void *arg, struct uroce_buffer **buffers)
{
	return pop(&((struct memory_wire *)arg)->arrived, buffers);
}

static void
wire_read(struct uroce_buffer **buffers, unsigned int count, struct uroce_rx_burst *burst)
{
	for (burst->count = 0; burst->count < count; burst->count++)
		burst->frames[burst->count] = wire_frame(buffers[burst->count]);
}

static void
wire_release(void *arg, struct uroce_buffer **buffers, unsigned int count,
	     const struct uroce_rx_burst *burst)
{
	wire_discard(arg, buffers, count);
}

static unsigned int
wire_sift(void *arg, struct uroce_buffer **buffers, unsigned int count)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct uroce_frame frame = wire_frame(buffers[i]);

		if (uroce_is_roce(frame.data, frame.len))
			buffers[kept++] = buffers[i];
		else
			wire_discard(arg, &buffers[i], 1);
	}
	return kept;
}

static double
wire_rx_fill(const struct uroce_buffer *buffer)
{
	return 0;
}

static bool
wire_has_unconsumed(void *arg, uint32_t *consumed)
{
	const struct memory_queue *queue = &((struct memory_wire *)arg)->peer->arrived;

	*consumed = queue->head;
	return queue->head != queue->tail;
}

static unsigned int
wire_to_lane(void *arg, unsigned int lane, struct uroce_buffer **buffers, unsigned int count)
{
	struct memory_wire *wire = arg;

	return push(&wire->lanes[lane].from_lane[wire->index], wire->queue_size, buffers, count);
}

static unsigned int
wire_from_lane(void *arg, unsigned int lane, struct uroce_buffer **buffers)
{
	return pop(&((struct memory_wire *)arg)->from_lane[lane], buffers);
}

const struct uroce_wire_ops memory_wire_ops = {
	.poll_link = wire_poll_link,
	.frame = wire_frame,
	.full_len = wire_full_len,
	.copy = wire_copy,
	.discard = wire_discard,
	.lend = wire_lend,
	.claim = wire_claim,
	.transmit = wire_transmit,
	.receive = wire_receive,
	.read = wire_read,
	.release = wire_release,
	.sift = wire_sift,
	.rx_fill = wire_rx_fill,
	.has_unconsumed = wire_has_unconsumed,
	.to_lane = wire_to_lane,
	.from_lane = wire_from_lane,
};

void
memory_wire_inject(struct memory_wire *wire, const void *bytes, uint32_t len)
{
	struct uroce_buffer *buffer = store(wire, (struct uroce_frame){(uint8_t *)bytes, len});

	push(&wire->arrived, MEMORY_WIRE_SLOTS, &buffer, 1);
}

static void
empty(struct memory_queue *queue)
{
	while (queue->head != queue->tail)
		queue->slots[queue->head++ % MEMORY_WIRE_SLOTS]->in_use = false;
}

void
memory_wire_empty(struct memory_wire *wire)
{
	empty(&wire->arrived);
	for (unsigned int i = 0; i < MEMORY_WIRE_LANES; i++)
		empty(&wire->from_lane[i]);
}

unsigned int
memory_wire_slots_in_use(const struct memory_wire *wire)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < MEMORY_WIRE_SLOTS; i++)
		count += wire->slots[i].in_use;
	return count;
}
