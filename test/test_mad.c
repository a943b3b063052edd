/* SPDX-License-Identifier: BSD-3-Clause */

/* Management datagrams: the nodes' agents, and RMPP and retries between two programs' agents. */
#include <criterion/criterion.h>
#include <errno.h>

#include "base/compiler.h"
#include "mad/agents.h"
#include "mad/management.h"

TestSuite(mad, .timeout = 120);

static struct uroce_counters counters;
static struct uroce_management management;
static struct uroce_mad answer;
static unsigned int answers;

static void
arrive(struct uroce_subnet_port *port, uint32_t from, const struct uroce_frame *frame)
{
	uroce_management_input(port, frame);
}

static void
receive(struct uroce_management *from, uint32_t host, const struct uroce_mad *mad)
{
	answer = *mad;
	answers++;
}

/* Host 0 is on port 4 of the first switch, and host 2 on port 3 of the second. */
static void
make_subnet(void)
{
	static const struct uroce_management_hooks hooks = {receive};

	cr_assert_eq(uroce_subnet_init(&management.subnet,
				       &(struct uroce_subnet_conf){3, 2, {1, 2, 3}, 1, &counters}),
		     0);
	management.subnet.arrive = arrive;
	uroce_management_init(&management, &hooks, false);
}

static void
free_subnet(void)
{
	uroce_subnet_fini(&management.subnet);
}

static struct uroce_mad
directed(uint8_t method, uint16_t attribute, uint32_t modifier, const char *route)
{
	struct uroce_mad mad = {.bytes = {1, UROCE_CLASS_DIRECTED, 1, method, [7] = strlen(route)}};

	uroce_put16(mad.bytes + UROCE_MAD_ATTRIBUTE, attribute);
	uroce_put32(mad.bytes + UROCE_MAD_MODIFIER, modifier);
	uroce_put32(mad.bytes + 32, UINT32_MAX);
	for (size_t i = 0; route[i] != '\0'; i++)
		mad.bytes[129 + i] = route[i] - '0';
	return mad;
}

/* Returns the status of the response; or -1 if there is none. */
static int
ask(struct uroce_mad mad)
{
	answers = 0;
	uroce_management_send(management.subnet.hosts, &mad);
	uroce_subnet_advance(&management.subnet, 1);
	return answers == 1 ? uroce_get16(answer.bytes + UROCE_MAD_STATUS) & ~UROCE_MAD_RETURNING
			    : -1;
}

Test(mad, a_directed_route_leads_there_and_back, .init = make_subnet, .fini = free_subnet)
{
	static const char *const routes[][2] = {{"", "head uroce0"},
						{"1", "s1"},
						{"12", "s2"},
						{"113", "h2 uroce0"},
						{"1213", "h1 uroce0"}};

	for (size_t i = 0; i < UROCE_DIM(routes); i++) {
		cr_assert_eq(ask(directed(UROCE_METHOD_GET, 0x10, 0, routes[i][0])), 0);
		cr_assert_str_eq((char *)answer.bytes + UROCE_MAD_DATA, routes[i][1]);
	}
	cr_assert_arr_eq(answer.bytes + 193, "\4\2\1\1", 4);
}

Test(mad, a_malformed_request_gets_its_status_or_is_dropped, .init = make_subnet,
     .fini = free_subnet)
{
	static const struct {
		const char *route;
		uint8_t method;
		uint16_t attribute;
		uint32_t modifier;
		uint8_t at, byte;
		int status;
	} cases[] = {
		{"1", 1, 0x11, 0, 0, 2, UROCE_MAD_BAD_VERSION},
		{"1", 1, 0x11, 0, 2, 9, UROCE_MAD_BAD_VERSION},
		{"1", 9, 0x11, 0, 0, 1, UROCE_MAD_BAD_METHOD},
		{"1", 2, 0x11, 0, 0, 1, UROCE_MAD_BAD_ATTRIBUTE},
		{"1", 1, 0xff90, 0, 0, 1, UROCE_MAD_BAD_ATTRIBUTE},
		{"13", 1, 0x19, 0, 0, 1, UROCE_MAD_BAD_ATTRIBUTE}, /* a host has no table */
		{"1", 1, 0x19, 768, 0, 1, UROCE_MAD_BAD_VALUE},
		{"1", 2, 0x1b, 1 << 28, 0, 1, UROCE_MAD_BAD_VALUE},
		{"1", 1, 0x15, 5, 0, 1, UROCE_MAD_BAD_VALUE},
		{"13", 2, 0x15, 1, 64 + 32, IBV_PORT_ACTIVE,
		 UROCE_MAD_BAD_VALUE},					/* it is not armed */
		{"13", 2, 0x15, 1, 64 + 16, 0xc0, UROCE_MAD_BAD_VALUE}, /* a group's LID */
		{"19", 1, 0x11, 0, 0, 1, -1},				/* no such port */
		{"131", 1, 0x11, 0, 0, 1, -1},				/* through a host */
		{"1", 1, 0x11, 0, 6, 2, -1},				/* the hop pointer */
		{"1", 1, 0x11, 0, 7, 64, -1},				/* the hop count */
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		struct uroce_mad mad = directed(cases[i].method, cases[i].attribute,
						cases[i].modifier, cases[i].route);

		mad.bytes[cases[i].at] = cases[i].byte;
		cr_assert_eq(ask(mad), cases[i].status, "case %zu", i);
	}
	cr_assert_eq(counters.drop_bad_mad, 4);
	cr_assert_eq(management.subnet.hosts[1].ports[1].ib.state, IBV_PORT_INIT);
}

/* Two hosts' agents, on a link that loses every `lost_one_in`th MAD. */
static struct uroce_agents sides[2];
static struct uroce_mad in_flight[2][4096];
static unsigned int in_flight_count[2], sent, lost_one_in;
static struct uroce_mad_message got[2];
static uint8_t got_bytes[2][UROCE_MAX_MAD_MESSAGE];

static void
send_mad(struct uroce_agents *from, const struct uroce_mad *mad)
{
	if (lost_one_in == 0 || ++sent % lost_one_in != 0)
		in_flight[from == sides][in_flight_count[from == sides]++] = *mad;
}

static void
deliver(void *side, const struct uroce_mad_message *message, const uint8_t *bytes)
{
	cr_assert_eq(got[side != sides].len, 0, "a message has come twice");
	got[side != sides] = *message;
	memcpy(got_bytes[side != sides], bytes, message->len);
}

static void
register_both(void)
{
	for (int i = 0; i < 2; i++) {
		sides[i] = (struct uroce_agents){send_mad, deliver};
		cr_assert_eq(
			uroce_agent_register(&sides[i], &sides[i],
					     &(struct uroce_agent_conf){{i != 0 ? 1 << 0x12 : 0},
									0,
									UROCE_CLASS_ADMINISTRATION,
									2,
									true},
					     &(uint32_t){0}),
			0);
	}
}

static void
unregister_both(void)
{
	for (int i = 0; i < 2; i++)
		uroce_agent_unregister(&sides[i], &sides[i], 0);
}

/* The time moves only while nothing is in flight. */
static void
run_until_delivered(int side)
{
	got[side].len = 0;
	for (int round = 0; got[side].len == 0; round++) {
		bool is_idle = in_flight_count[0] + in_flight_count[1] == 0;

		cr_assert_lt(round, 100000);
		for (int i = 0; i < 2; i++) {
			sides[i].now_ns += is_idle ? 100 * UROCE_MS : 0;
			for (unsigned int at = 0; at < in_flight_count[i]; at++)
				uroce_agents_input(&sides[i], &in_flight[i][at]);
			in_flight_count[i] = 0;
			uroce_agents_expire(&sides[i]);
		}
	}
}

static const uint8_t get_table[UROCE_MAD_LEN] = {1, UROCE_CLASS_ADMINISTRATION, 2, 0x12};

Test(mad, rmpp_carries_any_length_over_a_lossy_link, .init = register_both, .fini = unregister_both)
{
	static const uint32_t lens[] = {
		56, 57, 255, 256, 257, 456, 457, 13056, 13057, 100000, UROCE_MAX_MAD_MESSAGE};
	static uint8_t bytes[UROCE_MAX_MAD_MESSAGE];
	struct uroce_rng rng = {1};

	for (size_t i = 0; i < 2 * UROCE_DIM(lens); i++) {
		uint8_t request[UROCE_MAD_LEN];
		uint32_t len = lens[i / 2];

		memcpy(request, get_table, sizeof(request));
		request[UROCE_MAD_ATTRIBUTE - 1] = i;
		lost_one_in = 0;
		cr_assert_eq(uroce_agent_send(sides, sides,
					      &(struct uroce_mad_message){.timeout_ms = 1000000,
									  .len = sizeof(request)},
					      request),
			     0);
		run_until_delivered(1);
		for (uint32_t at = 0; at < len; at++)
			bytes[at] = at < 36 ? got_bytes[1][at] : uroce_rng_next(&rng);
		bytes[UROCE_MAD_METHOD] |= UROCE_METHOD_RESPONSE;
		bytes[26] = 1; /* RMPP is active */
		lost_one_in = i % 2 * 101;
		cr_assert_eq(uroce_agent_send(sides + 1, sides + 1,
					      &(struct uroce_mad_message){.len = len}, bytes),
			     0);
		got[1].len = 0;
		run_until_delivered(0);
		cr_assert(got[0].status == 0 && got[0].len == len, "%u bytes came as %u", len,
			  got[0].len);
		cr_assert_arr_eq(got_bytes[0] + 36, bytes + 36, len - 36);
	}
	cr_assert_gt(sent, 10 * 101);
}

Test(mad, an_unanswered_request_is_retried_and_handed_back, .init = register_both,
     .fini = unregister_both)
{
	lost_one_in = 1;
	cr_assert_eq(uroce_agent_send(sides, sides,
				      &(struct uroce_mad_message){0, 0, 200, 3, sizeof(get_table)},
				      get_table),
		     0);
	run_until_delivered(0);
	cr_assert(got[0].status == ETIMEDOUT && sent == 4 && sides[0].now_ns == 800 * UROCE_MS);
}

Test(mad, a_method_has_one_agent_and_a_get_that_has_none_is_refused, .init = register_both,
     .fini = unregister_both)
{
	const uint8_t get[UROCE_MAD_LEN] = {1, UROCE_CLASS_ADMINISTRATION, 2, UROCE_METHOD_GET};

	cr_assert_eq(uroce_agent_register(sides + 1, sides,
					  &(struct uroce_agent_conf){
						  {3 << 0x11}, 0, UROCE_CLASS_ADMINISTRATION, 2},
					  &(uint32_t){0}),
		     EINVAL);
	cr_assert_eq(uroce_agent_send(sides, sides,
				      &(struct uroce_mad_message){0, 0, 200, 0, sizeof(get)}, get),
		     0);
	run_until_delivered(0);
	cr_assert(got[0].status == 0 &&
		  uroce_get16(got_bytes[0] + UROCE_MAD_STATUS) == UROCE_MAD_BAD_ATTRIBUTE);
}
