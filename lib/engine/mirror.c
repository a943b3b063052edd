/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/mirror.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "device/context.h"
#include "transport/qp.h"
#include "wire/parse.h"

struct uroce_mirror {
	const struct uroce_lane *lane;
	struct uroce_mirror_head *head;
	struct uroce_ring ring;
	struct uroce_mirror_filter filter;
	uint64_t missed;
};

struct uroce_mirror *
uroce_mirror_open(int fd, const struct uroce_lane *lane, const struct uroce_mirror_filter *filter)
{
	struct uroce_mirror *mirror = malloc(sizeof(*mirror));
	/* Populated here, so that the lcore takes no page faults. */
	void *head = mirror == NULL ? MAP_FAILED
				    : mmap(NULL, UROCE_MIRROR_BYTES, PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_POPULATE, fd,
					   (off_t)(lane->index * UROCE_MIRROR_BYTES));

	if (head == MAP_FAILED) {
		free(mirror);
		return uroce_fail_null(ENOMEM, "the engine has no memory for a capture");
	}
	*mirror = (struct uroce_mirror){lane, head, uroce_mirror_ring(head, filter->snap), *filter};
	return mirror;
}

void
uroce_mirror_close(struct uroce_mirror *mirror)
{
	if (mirror != NULL)
		munmap(mirror->head, UROCE_MIRROR_BYTES);
	free(mirror);
}

/* Only a datagram names the QP that sent it. */
static bool
is_sent_by(const struct uroce_lane *lane, uint32_t qpn, const struct uroce_packet *pkt)
{
	const struct uroce_qp *qp = uroce_lane_find_qp(lane, qpn);
	union ibv_gid source, dest;

	if (pkt->info->flags & UROCE_F_DETH)
		return pkt->hdr.src_qpn == qpn;
	uroce_packet_gids(pkt, &source, &dest);
	return qp != NULL && qp->dest_qpn == pkt->hdr.dest_qpn &&
	       uroce_gid_equal(&dest, &qp->ah_attr.grh.dgid);
}

static bool
is_wanted(const struct uroce_mirror *mirror, const struct rte_mbuf *mbuf, bool outbound)
{
	/* A frame from one of our QPs to another is seen only as it leaves. */
	bool is_for_us = !outbound || (mbuf->hash.usr & UROCE_ROUTE_LOCAL);
	const struct uroce_mirror_filter *filter = &mirror->filter;
	struct uroce_packet pkt;

	if (filter->qp_count == 0)
		return true;
	if (uroce_parse(rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len, &pkt) != UROCE_PARSE_OK)
		return false;
	for (uint32_t i = 0; i < filter->qp_count; i++)
		if ((is_for_us && pkt.hdr.dest_qpn == filter->qpns[i]) ||
		    (outbound && is_sent_by(mirror->lane, filter->qpns[i], &pkt)))
			return true;
	return false;
}

void
uroce_mirror_write(struct uroce_mirror *mirror, struct rte_mbuf *const *mbufs, unsigned int count,
		   bool outbound)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	for (unsigned int i = 0; i < count; i++) {
		uint16_t captured = UROCE_MIN(mbufs[i]->data_len, mirror->filter.snap);
		struct uroce_mirror_entry *entry;

		if (!is_wanted(mirror, mbufs[i], outbound))
			continue;
		if (!uroce_ring_has_room(&mirror->ring)) {
			atomic_store_explicit(&mirror->head->missed, ++mirror->missed,
					      memory_order_relaxed);
			continue;
		}
		entry = uroce_ring_entry(&mirror->ring, mirror->ring.index++);
		*entry = (struct uroce_mirror_entry){now.tv_sec * UROCE_SECOND + now.tv_nsec,
						     mbufs[i]->pkt_len, captured, outbound};
		memcpy(entry->data, rte_pktmbuf_mtod(mbufs[i], const void *), captured);
	}
	uroce_ring_publish(&mirror->ring);
}
