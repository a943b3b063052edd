/* SPDX-License-Identifier: BSD-3-Clause */

#include "sim/switch.h"

#include <stddef.h>

#include "base/compiler.h"
#include "wire/mark.h"

/* A paused port is resumed once it is this far below its share of the buffer. */
#define HYSTERESIS (2 * UROCE_MAX_FRAME)

void
uroce_switch_port_init(struct uroce_switch_port *port)
{
	*port = (struct uroce_switch_port){0};
	for (int priority = 0; priority < UROCE_PRIORITIES; priority++)
		STAILQ_INIT(&port->queues[priority]);
}

/* Returns the frame's IP header, or NULL if it has none. */
static uint8_t *
ip_header(const struct uroce_switch_frame *frame, bool *is_ipv4)
{
	uint32_t at = UROCE_ETH_LEN;
	uint16_t type;

	if (frame->len < UROCE_ETH_LEN + UROCE_VLAN_LEN + UROCE_IPV4_LEN)
		return NULL;
	if (uroce_get16(frame->data + UROCE_ETH_TYPE) == UROCE_ETHERTYPE_VLAN)
		at += UROCE_VLAN_LEN;
	type = uroce_get16(frame->data + at - sizeof(type));
	*is_ipv4 = type == UROCE_ETHERTYPE_IPV4;
	return *is_ipv4 || type == UROCE_ETHERTYPE_IPV6 ? frame->data + at : NULL;
}

static uint64_t
share(const struct uroce_switch *sw)
{
	return sw->conf.buffer / sw->port_count;
}

bool
uroce_switch_enqueue(struct uroce_switch *sw, uint32_t egress, struct uroce_switch_frame *frame)
{
	struct uroce_switch_port *in = sw->ports[frame->ingress], *out = sw->ports[egress];
	bool is_ipv4;
	const uint8_t *ip = ip_header(frame, &is_ipv4);
	unsigned int priority = ip != NULL ? uroce_traffic_class(ip, is_ipv4) >> 5 : 0;
	bool lossless = sw->conf.pfc & 1 << priority;
	/*
	 * The top two priorities carry control traffic, such as CNPs. Only their own queue counts
	 * against them, so data cannot crowd them out.
	 */
	uint64_t needed = frame->len + (lossless			   ? in->admitted[priority]
					: priority >= UROCE_PRIORITIES - 2 ? out->queued[priority]
									   : sw->used);

	if (sw->conf.buffer != 0 &&
	    needed > (lossless ? share(sw) + sw->conf.headroom : sw->conf.buffer)) {
		sw->drops++;
		return false;
	}
	STAILQ_INSERT_TAIL(&out->queues[priority], frame, link);
	out->queued[priority] += frame->len;
	in->admitted[priority] += frame->len;
	sw->used += frame->len;
	if (lossless && sw->conf.buffer != 0 && needed > share(sw) &&
	    !(in->paused & 1 << priority)) {
		in->paused |= 1 << priority;
		sw->pauses++;
	}
	return true;
}

static void
mark(struct uroce_switch *sw, const struct uroce_switch_frame *frame, uint64_t depth)
{
	const struct uroce_switch_conf *conf = &sw->conf;
	bool is_ipv4;
	uint8_t *ip = conf->kmax != 0 && depth > conf->kmin ? ip_header(frame, &is_ipv4) : NULL;
	uint8_t before = ip != NULL ? uroce_traffic_class(ip, is_ipv4) : 0;

	if ((before & UROCE_ECN_BITS) == 0 ||
	    (depth <= conf->kmax &&
	     !uroce_rng_chance(sw->rng, conf->pmax * (double)(depth - conf->kmin) /
						(double)(conf->kmax - conf->kmin))))
		return;
	sw->marks++;
	uroce_remark(ip, is_ipv4, before | UROCE_ECN_BITS);
}

struct uroce_switch_frame *
uroce_switch_dequeue(struct uroce_switch *sw, uint32_t egress)
{
	struct uroce_switch_port *in, *out = sw->ports[egress];
	struct uroce_switch_frame *frame = NULL;
	int priority = UROCE_PRIORITIES;

	while (frame == NULL && priority-- > 0)
		frame = out->held & 1 << priority ? NULL : STAILQ_FIRST(&out->queues[priority]);
	if (frame == NULL)
		return NULL;
	STAILQ_REMOVE_HEAD(&out->queues[priority], link);
	in = sw->ports[frame->ingress];
	out->queued[priority] -= frame->len;
	in->admitted[priority] -= frame->len;
	sw->used -= frame->len;
	if (in->admitted[priority] == 0 || in->admitted[priority] + HYSTERESIS <= share(sw))
		in->paused &= ~(1 << priority);
	mark(sw, frame, out->queued[priority]);
	return frame;
}

uint64_t
uroce_switch_depth(const struct uroce_switch_port *port)
{
	uint64_t depth = 0;

	for (int priority = 0; priority < UROCE_PRIORITIES; priority++)
		depth += port->queued[priority];
	return depth;
}
