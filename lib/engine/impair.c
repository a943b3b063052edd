/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/impair.h"

#define MAX_DELAY_NS (50 * UROCE_US)

static unsigned int
delay(struct uroce_impairment *link, struct rte_mbuf **mbufs, unsigned int count, uint64_t now_ns)
{
	unsigned int out = 0;

	for (unsigned int i = 0; i < count; i++, link->tail++) {
		link->on_the_way[link->tail % UROCE_DELAYED_FRAMES].mbuf = mbufs[i];
		link->on_the_way[link->tail % UROCE_DELAYED_FRAMES].due_ns =
			now_ns + link->delay_ns;
	}
	while (out < UROCE_BURST && link->head != link->tail &&
	       link->on_the_way[link->head % UROCE_DELAYED_FRAMES].due_ns <= now_ns)
		mbufs[out++] = link->on_the_way[link->head++ % UROCE_DELAYED_FRAMES].mbuf;
	return out;
}

void
uroce_impairment_clear(struct uroce_impairment *link)
{
	rte_pktmbuf_free(link->late);
	while (link->head != link->tail)
		rte_pktmbuf_free(link->on_the_way[link->head++ % UROCE_DELAYED_FRAMES].mbuf);
}

unsigned int
uroce_impair(struct uroce_impairment *link, struct rte_mbuf *mbufs[UROCE_IMPAIRED_BURST],
	     unsigned int count, struct uroce_transport *transport)
{
	struct rte_mbuf *sent[UROCE_BURST];
	uint64_t now_ns = transport->now_ns;
	unsigned int out = 0;

	memcpy(sent, mbufs, count * sizeof(struct rte_mbuf *));
	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = sent[i], *overtaken = link->late;
		struct uroce_fate fate =
			uroce_faults_apply(&link->faults, &link->rng,
					   rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len);

		if (fate.lost) {
			transport->counters.drop_on_purpose++;
			rte_pktmbuf_free(mbuf);
			continue;
		}
		if (fate.duplicated &&
		    (mbufs[out] = rte_pktmbuf_copy(mbuf, mbuf->pool, 0, UINT32_MAX)) != NULL)
			out++;
		link->late = fate.late ? mbuf : NULL;
		link->late_until_ns = now_ns + MAX_DELAY_NS;
		if (!fate.late)
			mbufs[out++] = mbuf;
		if (overtaken != NULL)
			mbufs[out++] = overtaken;
	}
	if (link->late != NULL && now_ns >= link->late_until_ns) {
		mbufs[out++] = link->late;
		link->late = NULL;
	}
	return link->delay_ns != 0 ? delay(link, mbufs, out, now_ns) : out;
}
