/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A subnet's management: programs' MADs and raw packets from any host, cut cables and the time, in
 * any order. The subnet must always come to rest, and hold nothing at the end.
 */
#include "base/compiler.h"
#include "input.h"
#include "mad/agents.h"
#include "mad/management.h"

#define HOSTS 3
#define LONGEST 2000

static struct uroce_counters counters;
static struct uroce_management management;
static struct uroce_agents agents[HOSTS];
/* What the agents have sent. It waits here, since their calls must not nest. */
static struct {
	uint32_t host;
	struct uroce_mad mad;
} sent[256];
static unsigned int sent_count;
static uint8_t latest_bytes[UROCE_MAX_FRAME];
static struct uroce_frame latest = {latest_bytes};

static void
arrive(struct uroce_subnet_port *port, uint32_t from, const struct uroce_frame *frame)
{
	REQUIRE(uroce_lrh_bth(frame) != NULL);
	uroce_management_input(port, frame);
}

static void
receive(struct uroce_management *from, uint32_t host, const struct uroce_mad *mad)
{
	uroce_agents_input(&agents[host], mad);
}

static void
capture(struct uroce_management *from, const struct uroce_frame *frame)
{
	REQUIRE(uroce_vcrc_ok(frame));
	memcpy(latest.data, frame->data, latest.len = frame->len);
}

static void
send_mad(struct uroce_agents *from, const struct uroce_mad *mad)
{
	if (sent_count == UROCE_DIM(sent))
		return;
	sent[sent_count].host = from - agents;
	sent[sent_count++].mad = *mad;
}

static void
deliver(void *owner, const struct uroce_mad_message *message, const uint8_t *bytes)
{
	static uint8_t copy[UROCE_MAX_MAD_MESSAGE];

	memcpy(copy, bytes, message->len);
}

static void
send_message(struct input *in, uint32_t host)
{
	static const uint8_t classes[] = {UROCE_CLASS_DIRECTED, UROCE_CLASS_SUBNET,
					  UROCE_CLASS_PERFORMANCE, UROCE_CLASS_ADMINISTRATION};
	uint8_t class = classes[take_below(in, UROCE_DIM(classes))];
	uint8_t bytes[LONGEST] = {1, class, 1, take_near(in, 1 + take_below(in, 2))};
	struct uroce_mad_message message = {0,
					    0,
					    take(in, 1),
					    take_below(in, 4),
					    UROCE_MAD_LEN,
					    {UROCE_GSI_QPN, 0, take_near(in, take_below(in, 7)),
					     take_near(in, 0), take(in, 1)}};

	uroce_put16(bytes + UROCE_MAD_ATTRIBUTE, take_near(in, 0x10 + take_below(in, 14)));
	uroce_put32(bytes + UROCE_MAD_MODIFIER, take_near(in, take_below(in, 5)));
	if (class == UROCE_CLASS_DIRECTED) {
		bytes[7] = take_below(in, 4);
		uroce_put32(bytes + 32, UINT32_MAX);
		for (int hop = 1; hop <= bytes[7]; hop++)
			bytes[128 + hop] = take_below(in, 6);
	} else if (class == UROCE_CLASS_ADMINISTRATION) {
		take_bytes(in, bytes + UROCE_MAD_HEADER_LEN, 12);
		message.len = take_below(in, LONGEST);
	}
	take_bytes(in, bytes + UROCE_MAD_DATA, take_below(in, UROCE_ATTRIBUTE_LEN + 1));
	take_damage(in, bytes, UROCE_MAD_LEN);
	uroce_agent_send(&agents[host], agents, &message, bytes);
}

/* The latest packet that any node has made, with new faults and mostly with right CRCs. */
static void
send_packet(struct input *in, uint32_t host)
{
	uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_frame frame = {memcpy(bytes, latest.data, sizeof(bytes)),
				    latest.len - UROCE_VCRC_LEN};

	if (latest.len == 0)
		return;
	for (int count = (int)take_below(in, 4); count > 0; count--)
		bytes[take_below(in, frame.len)] = take(in, 1);
	if (take(in, 1) < 250)
		uroce_icrc_generate(&frame, 0, UROCE_FRAMING_LRH);
	uroce_vcrc_append(&frame);
	uroce_subnet_send(&management.subnet.hosts[host], &frame);
}

static void
come_to_rest(uint64_t now_ns)
{
	for (int round = 0;
	     sent_count != 0 || uroce_subnet_deadline(&management.subnet) != UROCE_NEVER; round++) {
		REQUIRE(round < 1000);
		for (unsigned int i = 0; i < sent_count; i++)
			uroce_management_send(&management.subnet.hosts[sent[i].host], &sent[i].mad);
		sent_count = 0;
		uroce_subnet_advance(&management.subnet, now_ns);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct uroce_management_hooks hooks = {receive, capture};
	struct input in = {data, size};
	struct uroce_subnet *subnet = &management.subnet;
	uint64_t now_ns = 1;

	REQUIRE(uroce_subnet_init(subnet, &(struct uroce_subnet_conf){HOSTS, 1 + take_below(&in, 3),
								      .counters = &counters}) == 0);
	subnet->arrive = arrive;
	latest.len = 0;
	uroce_management_init(&management, &hooks, take(&in, 1) < 200);
	for (uint32_t i = 0; i < HOSTS; i++) {
		agents[i] = (struct uroce_agents){send_mad, deliver, now_ns};
		uroce_agent_register(
			&agents[i], agents,
			&(struct uroce_agent_conf){
				{UINT64_MAX}, 0, UROCE_CLASS_ADMINISTRATION, 1, i != 2},
			&(uint32_t){0});
	}
	while (in.left != 0) {
		uint32_t host = take_below(&in, HOSTS), step = take_below(&in, 8);
		struct uroce_subnet_port *port =
			&subnet->switches[0]
				 .ports[1 + take_below(&in, subnet->switches[0].last_port)];

		if (step < 4) {
			send_message(&in, host);
		} else if (step < 6) {
			send_packet(&in, host);
		} else if (step == 6 && port->peer != NULL) {
			uroce_management_set_cable(host == 0 ? port : port->peer,
						   &(struct uroce_lab_link){take_below(&in, 2)});
		} else {
			agents[host].now_ns = now_ns += take(&in, 1) * 50 * UROCE_MS;
			uroce_agents_expire(&agents[host]);
		}
		come_to_rest(now_ns);
	}
	REQUIRE(subnet->bytes == 0);
	for (uint32_t i = 0; i < HOSTS; i++)
		REQUIRE(uroce_agent_unregister(&agents[i], agents, 0) == 0 &&
			agents[i].sending.count + agents[i].receiving.count == 0);
	uroce_subnet_fini(subnet);
	return 0;
}
