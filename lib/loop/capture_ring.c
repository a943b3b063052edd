/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/capture_ring.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "device/context.h"
#include "loop/clock.h"
#include "loop/pcap.h"
#include "transport/qp.h"
#include "wire/parse.h"

/* A lane's part of the memory is this header, and then a ring of entries. */
struct header {
	alignas(UROCE_CACHE_LINE) _Atomic uint64_t missed;
};

struct entry {
	uint64_t time_ns; /* of its burst, on CLOCK_REALTIME */
	uint32_t full_len;
	uint16_t captured; /* the bytes in `data` */
	uint16_t outbound;
	uint8_t data[];
};

struct writer {
	struct uroce_capture capture;
	const struct uroce_lane *lane;
	struct header *header;
	struct uroce_ring ring;
	struct uroce_capture_filter filter;
	uint64_t missed; /* the reader can write to the header's copy */
};

/* Either side's view of a lane's ring, which has as many entries as fit. */
static struct uroce_ring
ring_after(struct header *header, uint32_t snap)
{
	struct uroce_ring_place place = {.offset = sizeof(*header), .capacity = 1};

	place.stride = uroce_align_up(sizeof(struct entry) + snap, UROCE_CACHE_LINE);
	while (place.offset + uroce_ring_bytes(2 * place.capacity, place.stride) <=
	       UROCE_CAPTURE_RING_BYTES)
		place.capacity *= 2;
	return uroce_ring_view(header, &place);
}

/* Only a datagram names the QP that sent it. A connected QP is known by its destination. */
static bool
is_sent_by(const struct uroce_lane *lane, uint32_t qpn, const struct uroce_packet *pkt)
{
	const struct uroce_core_qp *qp = uroce_lane_find_qp(lane, qpn);
	union ibv_gid source, dest;

	if (pkt->info->flags & UROCE_F_DETH)
		return pkt->hdr.src_qpn == qpn;
	uroce_packet_gids(pkt, &source, &dest);
	return qp != NULL && uroce_qp_is_connected_to(qp, &dest, pkt->hdr.dest_qpn);
}

static bool
is_of_tenant(const struct uroce_capture_filter *filter, const struct uroce_device_conf *conf,
	     const struct uroce_frame *frame)
{
	uint16_t lid = conf->ib.lids[filter->host % UROCE_MAX_TENANTS];

	if (frame->len < UROCE_ETH_LEN)
		return false;
	if (conf->network == UROCE_NETWORK_INFINIBAND)
		return uroce_lrh_slid(frame->data) == lid || uroce_lrh_dlid(frame->data) == lid;
	return memcmp(frame->data, filter->mac, UROCE_MAC_LEN) == 0 ||
	       memcmp(frame->data + UROCE_ETH_SOURCE, filter->mac, UROCE_MAC_LEN) == 0;
}

bool
uroce_capture_filter_passes(const struct uroce_capture_filter *filter,
			    const struct uroce_lane *lane, const struct uroce_frame *frame,
			    bool outbound)
{
	/* A frame from one of this device's QPs to another is captured only as it is sent. */
	bool is_for_us =
		!outbound || (frame->route & UROCE_ROUTE_LOCAL) || lane->transport.peers != NULL;
	const struct uroce_device_conf *conf = &lane->device->conf;
	struct uroce_packet pkt;

	if (filter->has_mac && !is_of_tenant(filter, conf, frame))
		return false;
	if (filter->qp_count == 0)
		return true;
	if ((conf->network == UROCE_NETWORK_INFINIBAND ? uroce_parse_infiniband : uroce_parse)(
		    frame->data, frame->len, &pkt) != UROCE_PARSE_OK)
		return false;
	for (uint32_t i = 0; i < filter->qp_count; i++)
		if ((is_for_us && pkt.hdr.dest_qpn == filter->qpns[i]) ||
		    (outbound && is_sent_by(lane, filter->qpns[i], &pkt)))
			return true;
	return false;
}

static void
write_burst(struct uroce_capture *capture, const struct uroce_capture_burst *burst)
{
	struct writer *writer = UROCE_CONTAINER_OF(capture, struct writer, capture);
	const struct uroce_relayed *relayed = burst->relayed;
	uint64_t time_ns = relayed != NULL ? relayed->time_ns : uroce_system_ns(CLOCK_REALTIME);

	if (relayed != NULL && relayed->missed != 0)
		atomic_store_explicit(&writer->header->missed, writer->missed += relayed->missed,
				      memory_order_relaxed);
	for (unsigned int i = 0; i < burst->count; i++) {
		const struct uroce_frame *frame = &burst->frames[i];
		uint16_t captured = UROCE_MIN(frame->len, writer->filter.snap);
		struct entry *entry;

		if (relayed != NULL ? !relayed->passes_filter
				    : !uroce_capture_filter_passes(&writer->filter, writer->lane,
								   frame, burst->outbound))
			continue;
		if (!uroce_ring_has_room(&writer->ring)) {
			atomic_store_explicit(&writer->header->missed, ++writer->missed,
					      memory_order_relaxed);
			continue;
		}
		entry = uroce_ring_entry(&writer->ring, writer->ring.index++);
		*entry = (struct entry){time_ns, burst->full_lens[i], captured, burst->outbound};
		memcpy(entry->data, frame->data, captured);
	}
	uroce_ring_publish(&writer->ring);
}

struct uroce_capture *
uroce_capture_ring_open(int fd, const struct uroce_lane *lane,
			const struct uroce_capture_filter *filter)
{
	struct writer *writer = malloc(sizeof(*writer));
	/* Populated now, so that the loop's thread takes no page faults. */
	void *header = writer == NULL ? MAP_FAILED
				      : mmap(NULL, UROCE_CAPTURE_RING_BYTES, PROT_READ | PROT_WRITE,
					     MAP_SHARED | MAP_POPULATE, fd,
					     (off_t)(lane->index * UROCE_CAPTURE_RING_BYTES));

	if (header == MAP_FAILED) {
		free(writer);
		return uroce_fail_null(ENOMEM, "the engine has no memory for a capture");
	}
	*writer = (struct writer){
		{write_burst}, lane, header, ring_after(header, filter->snap), *filter};
	return &writer->capture;
}

const struct uroce_capture_filter *
uroce_capture_ring_filter(const struct uroce_capture *capture)
{
	return &UROCE_CONTAINER_OF(capture, struct writer, capture)->filter;
}

void
uroce_capture_ring_close(struct uroce_capture *capture)
{
	struct writer *writer;

	if (capture == NULL)
		return;
	writer = UROCE_CONTAINER_OF(capture, struct writer, capture);
	munmap(writer->header, UROCE_CAPTURE_RING_BYTES);
	free(writer);
}

static struct header *
header_of(const struct uroce_capture_reader *reader, unsigned int lane)
{
	return (void *)(reader->memory + lane * UROCE_CAPTURE_RING_BYTES);
}

void
uroce_capture_reader_init(struct uroce_capture_reader *reader, void *memory, size_t size,
			  uint32_t snap)
{
	reader->memory = memory;
	reader->ring_count = UROCE_MIN(size / UROCE_CAPTURE_RING_BYTES, UROCE_MAX_LANES);
	for (unsigned int i = 0; i < reader->ring_count; i++)
		reader->rings[i] = ring_after(header_of(reader, i), snap);
}

static struct entry *
first_entry(const struct uroce_ring *ring)
{
	return uroce_ring_entry(ring, ring->index);
}

bool
uroce_capture_reader_next(struct uroce_capture_reader *reader, FILE *out)
{
	struct uroce_ring *oldest = NULL;
	struct entry *entry;

	for (struct uroce_ring *ring = reader->rings; ring < reader->rings + reader->ring_count;
	     ring++)
		if (uroce_ring_has_entry(ring) &&
		    (oldest == NULL || first_entry(ring)->time_ns < first_entry(oldest)->time_ns))
			oldest = ring;
	if (oldest == NULL)
		return false;
	entry = first_entry(oldest);
	uroce_pcapng_add(out, reader->is_infiniband, entry->time_ns,
			 &(struct uroce_frame){entry->data, entry->full_len}, entry->captured,
			 entry->outbound);
	oldest->index++;
	uroce_ring_release(oldest);
	return true;
}

uint64_t
uroce_capture_reader_missed(const struct uroce_capture_reader *reader)
{
	uint64_t missed = 0;

	for (unsigned int i = 0; i < reader->ring_count; i++)
		missed += atomic_load_explicit(&header_of(reader, i)->missed, memory_order_relaxed);
	return missed;
}
