/* SPDX-License-Identifier: BSD-3-Clause */

/* The links of a lab, in virtual time. */
#include <criterion/criterion.h>

#include "switch/lab_switch.h"
#include "wire/mark.h"

#define LEN 976 /* 1,000 bytes on the wire */
#define START_NS UROCE_SECOND

static struct uroce_lab_switch *lab;
static struct uroce_counters counters;

static void
start(void)
{
	const struct uroce_switch_conf conf = {100 * LEN, 10 * LEN, 20 * LEN, 1};

	lab = uroce_lab_switch_create(&conf, 1, &counters);
}

static void
stop(void)
{
	uroce_lab_switch_destroy(lab);
}

TestSuite(lab_switch, .init = start, .fini = stop);

static void
set(unsigned int from, unsigned int to, struct uroce_lab_link link)
{
	cr_assert(uroce_lab_switch_set_link(lab, from, to, &link));
}

static void
put(unsigned int from, unsigned int to, unsigned int count)
{
	uint8_t frame[LEN] = {[UROCE_ETH_LEN] = UROCE_IPV4_NO_OPTIONS, UROCE_ECN_ECT0};
	uint8_t *ip = frame + UROCE_ETH_LEN;

	uroce_put16(frame + UROCE_ETH_TYPE, UROCE_ETHERTYPE_IPV4);
	uroce_put16(ip + UROCE_IPV4_CHECKSUM, ~uroce_ipv4_sum(ip));
	while (count-- > 0)
		uroce_lab_switch_put(lab, &(struct uroce_frame){frame, LEN}, from, to, START_NS);
}

struct arrivals {
	unsigned int count, marked;
	uint64_t last_us; /* after the start */
};

/* Sleeps from deadline to deadline, as the daemon does. */
static struct arrivals
drain(void)
{
	struct arrivals arrivals = {0};
	struct uroce_lab_frame *frame;

	for (uint64_t now_ns; (now_ns = uroce_lab_switch_deadline(lab)) != UROCE_NEVER;) {
		uroce_lab_switch_advance(lab, now_ns);
		for (; (frame = uroce_lab_switch_take(lab)) != NULL; free(frame)) {
			const uint8_t *ip = frame->data + UROCE_ETH_LEN;

			cr_assert_eq(uroce_ipv4_sum(ip), UINT16_MAX);
			arrivals.count++;
			arrivals.marked += uroce_traffic_class(ip, true) == UROCE_ECN_BITS;
			arrivals.last_us = (now_ns - START_NS) / UROCE_US;
		}
	}
	return arrivals;
}

Test(lab_switch, a_cut_is_of_one_pair_and_one_direction)
{
	set(1, 2, (struct uroce_lab_link){.is_cut = true});
	cr_expect(uroce_lab_switch_is_needed(lab, 1, 2));
	cr_expect(!uroce_lab_switch_is_needed(lab, 2, 1) && !uroce_lab_switch_is_needed(lab, 1, 3));
	put(1, 2, 1);
	put(2, 1, 2);
	put(1, 3, 4);
	cr_expect_eq(drain().count, 6);
	cr_expect_eq(counters.drop_on_purpose, 1);
}

Test(lab_switch, an_unplugged_host_still_reaches_itself)
{
	set(1, UROCE_LAB_ANY, (struct uroce_lab_link){.is_cut = true});
	cr_expect(!uroce_lab_switch_is_unplugged(lab, 1));
	set(UROCE_LAB_ANY, 1, (struct uroce_lab_link){.is_cut = true});
	cr_expect(uroce_lab_switch_is_unplugged(lab, 1));
	put(1, 1, 1);
	put(1, 2, 2);
	put(3, 1, 4);
	cr_expect_eq(drain().count, 1);
}

Test(lab_switch, the_delays_of_three_links_add_up_and_a_cut_loses_what_is_on_one)
{
	set(1, UROCE_LAB_ANY, (struct uroce_lab_link){.delay_us = 100});
	set(1, 2, (struct uroce_lab_link){.delay_us = 20});
	set(UROCE_LAB_ANY, 2, (struct uroce_lab_link){.delay_us = 3});
	put(1, 2, 1);
	cr_expect_eq(drain().last_us, 123);
	put(1, 2, 1);
	set(1, UROCE_LAB_ANY, (struct uroce_lab_link){.is_cut = true});
	set(1, UROCE_LAB_ANY, (struct uroce_lab_link){0});
	cr_expect_eq(drain().count, 0);
}

Test(lab_switch, senders_share_a_bottleneck_which_marks_and_then_drops)
{
	struct arrivals arrivals;

	set(UROCE_LAB_ANY, 1, (struct uroce_lab_link){.gbps = 1});
	put(2, 1, 75);
	put(3, 1, 75);
	arrivals = drain();
	/* The buffer has room for 100, behind the one that is leaving. */
	cr_expect_eq(arrivals.count, 101);
	cr_expect_eq(counters.drop_switch_full, 49);
	cr_expect_eq(arrivals.last_us, 101 * 8);
	cr_expect(arrivals.marked >= 79 && arrivals.marked < 90, "%u", arrivals.marked);
}

Test(lab_switch, loss_is_near_its_chance)
{
	set(1, 2, (struct uroce_lab_link){.loss = 0.1});
	put(1, 2, 10000);
	cr_expect_eq(drain().count + counters.drop_on_purpose, 10000);
	cr_expect(counters.drop_on_purpose > 900 && counters.drop_on_purpose < 1100);
}

Test(lab_switch, remarking_keeps_the_checksum_right)
{
	uint8_t ip[UROCE_IPV4_LEN] = {UROCE_IPV4_NO_OPTIONS};
	unsigned int wrong = 0;

	for (uint32_t id = 0; id <= UINT16_MAX; id += 7) {
		uroce_put16(ip + 4, id);
		uroce_put16(ip + UROCE_IPV4_CHECKSUM, 0);
		uroce_put16(ip + UROCE_IPV4_CHECKSUM, ~uroce_ipv4_sum(ip));
		uroce_remark(ip, true, id * 31);
		wrong += uroce_ipv4_sum(ip) != UINT16_MAX;
	}
	cr_expect_eq(wrong, 0);
}
