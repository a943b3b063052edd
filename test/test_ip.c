/* SPDX-License-Identifier: BSD-3-Clause */

/* Two IP stacks back to back. dts/test_ports.py tests the same code against Linux. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "ip/ip.h"

TestSuite(ip, .timeout = 60);

static struct uroce_ip hosts[2];
static bool cut;
static unsigned int sent;

static void
carry(struct uroce_ip *from, const uint8_t *frame, uint32_t len)
{
	static struct uroce_ip bystander;

	sent++;
	bystander = hosts[from == hosts];
	/* Try every truncation too, each in a buffer of its exact size, for the sanitizers. */
	for (uint32_t part = 1; part < len; part++) {
		uint8_t *copy = memcpy(malloc(part), frame, part);

		cr_assert_not(uroce_ip_input(&bystander, copy, part));
		free(copy);
	}
	if (!cut)
		uroce_ip_input(&hosts[from == hosts], frame, len);
}

static void
start(const char *near, const char *far)
{
	for (int i = 0; i < 2; i++) {
		hosts[i] = (struct uroce_ip){.send = carry, .now_ns = 1, .mac = {2, [5] = i + 1}};
		cr_assert_eq(uroce_addresses_parse(i == 0 ? near : far, hosts[i].addresses,
						   &hosts[i].address_count),
			     0);
	}
	cut = false;
}

/* The last byte of the next hop's MAC address, or minus the errno. */
static int
resolve(const char *text)
{
	struct uroce_address dest;
	uint8_t mac[UROCE_MAC_LEN];
	int error;

	cr_assert_eq(uroce_address_parse(text, &dest), 0);
	error = uroce_ip_resolve(hosts, hosts->addresses, &dest.gid, mac);
	return error != 0 ? -error : mac[5];
}

static const char *const families[][4] = {
	{"10.0.0.1/24,vlan=5", "10.0.0.2/24,vlan=5", "10.0.0.2", "10.0.1.2"},
	{"fd00::1/64", "fd00::2/64", "fd00::2", "fd01::2"},
};

Test(ip, a_stale_entry_is_used_until_its_solicitations_go_unanswered)
{
	for (size_t i = 0; i < UROCE_DIM(families); i++) {
		const char *peer = families[i][2];

		start(families[i][0], families[i][1]);
		cr_assert_eq(resolve(peer), 2);
		cut = true;
		sent = 0;
		hosts->now_ns += 29 * UROCE_SECOND;
		cr_assert(resolve(peer) == 2 && sent == 0);
		for (unsigned int asked = 1; asked <= 3; asked++) {
			hosts->now_ns += 2 * UROCE_SECOND;
			cr_assert(resolve(peer) == 2 && resolve(peer) == 2 && sent == asked);
		}
		hosts->now_ns += UROCE_SECOND;
		cr_assert_eq(resolve(peer), -EINPROGRESS);
		cut = false;
		hosts[1].mac[5] = 9;
		uroce_ip_announce(&hosts[1]);
		cr_assert_eq(resolve(peer), 9);
	}
}

Test(ip, what_is_off_the_link_needs_a_gateway)
{
	for (size_t i = 0; i < UROCE_DIM(families); i++) {
		start(families[i][0], families[i][1]);
		cr_assert_eq(resolve(families[i][3]), -ENETUNREACH);
		hosts->gateways[hosts->gateway_count++] = hosts[1].addresses->gid;
		cr_assert_eq(resolve(families[i][3]), 2);
	}
}

Test(ip, a_duplicate_address_is_detected_only_on_the_same_vlan)
{
	for (size_t i = 0; i < UROCE_DIM(families); i++) {
		start(families[i][0], families[i][0]);
		hosts[1].addresses->vlan++;
		uroce_ip_probe(hosts);
		cr_assert_null(hosts->conflict_address);
		hosts[1].addresses->vlan--;
		uroce_ip_probe(hosts);
		cr_assert(hosts->conflict_address == hosts->addresses &&
			  hosts->conflict_mac[5] == 2);
	}
}
