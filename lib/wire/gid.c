/* SPDX-License-Identifier: BSD-3-Clause */

#include "wire/gid.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/limits.h"

#define MAX_VLAN 4094

bool
uroce_gid_is_ipv4(const union ibv_gid *gid)
{
	union ibv_gid mapped = uroce_gid_from_ipv4(gid->raw + UROCE_GID_IPV4_AT);

	return uroce_gid_equal(gid, &mapped);
}

bool
uroce_gid_is_unspecified(const union ibv_gid *gid)
{
	if (uroce_gid_is_ipv4(gid))
		return uroce_get32(gid->raw + UROCE_GID_IPV4_AT) == 0;
	return gid->global.subnet_prefix == 0 && gid->global.interface_id == 0;
}

bool
uroce_gid_is_multicast(const union ibv_gid *gid)
{
	return uroce_gid_is_ipv4(gid) ? gid->raw[UROCE_GID_IPV4_AT] >> 4 == 0xe
				      : gid->raw[0] == 0xff;
}

bool
uroce_gid_is_link_local(const union ibv_gid *gid)
{
	return uroce_get16(gid->raw) >> 6 == 0xfe80 >> 6;
}

bool
uroce_gid_is_loopback(const union ibv_gid *gid)
{
	return uroce_gid_is_ipv4(gid) && gid->raw[UROCE_GID_IPV4_AT] == IN_LOOPBACKNET;
}

/* The length in bits of the prefix that two GIDs have in common. */
static int
common_bits(const union ibv_gid *a, const union ibv_gid *b)
{
	size_t at = 0;

	while (at < sizeof(*a) && a->raw[at] == b->raw[at])
		at++;
	return 8 * at + (at < sizeof(*a) ? __builtin_clz(a->raw[at] ^ b->raw[at]) - 24 : 0);
}

bool
uroce_address_is_on_link(const struct uroce_address *address, const union ibv_gid *gid)
{
	bool ipv4 = uroce_gid_is_ipv4(&address->gid);

	return ipv4 == uroce_gid_is_ipv4(gid) &&
	       (uroce_gid_is_link_local(gid) ||
		common_bits(&address->gid, gid) >=
			address->prefix + (ipv4 ? 8 * UROCE_GID_IPV4_AT : 0));
}

int
uroce_address_nearest(const struct uroce_address *addresses, uint32_t count,
		      const union ibv_gid *dest)
{
	int nearest = -1, best = -1;

	for (uint32_t i = 0; i < count; i++) {
		const union ibv_gid *gid = &addresses[i].gid;
		/* A link-local source is the last resort for any but a link-local destination. */
		int score = uroce_gid_is_link_local(gid) != uroce_gid_is_link_local(dest)
				    ? 0
				    : 1 + common_bits(gid, dest);

		if (uroce_gid_is_multicast(dest) || uroce_gid_is_unspecified(dest))
			score = 0;
		if (uroce_gid_is_ipv4(gid) == uroce_gid_is_ipv4(dest) && score > best &&
		    !uroce_address_is_empty(&addresses[i])) {
			best = score;
			nearest = (int)i;
		}
	}
	return nearest;
}

void
uroce_gid_derive_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN])
{
	uroce_put16(mac, 0x0200);
	memcpy(mac + 2, gid->raw + UROCE_GID_IPV4_AT, 4);
}

void
uroce_gid_multicast_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN])
{
	uint32_t low = uroce_get32(gid->raw + UROCE_GID_IPV4_AT);
	bool ipv4 = uroce_gid_is_ipv4(gid);

	/* 01:00:5e and 23 bits (RFC 1112), or 33:33 and 32 bits (RFC 2464). */
	uroce_put16(mac, ipv4 ? 0x0100 : 0x3333);
	uroce_put32(mac + 2, ipv4 ? 0x5e000000 | (low & 0x7fffff) : low);
}

struct uroce_gid_text
uroce_gid_text(const union ibv_gid *gid)
{
	uint16_t lid = uroce_get16(gid->raw + sizeof(*gid) - sizeof(lid));
	const union ibv_gid of_lid = uroce_gid_from_lid(lid);
	struct uroce_gid_text out;

	if (uroce_gid_equal(gid, &of_lid))
		snprintf(out.text, sizeof(out.text), "LID %u", lid);
	else if (uroce_gid_is_ipv4(gid))
		inet_ntop(AF_INET, gid->raw + UROCE_GID_IPV4_AT, out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, gid->raw, out.text, sizeof(out.text));
	return out;
}

static bool
parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value)
{
	char *end;

	*value = strtoul(text, &end, 10);
	/* strtoul() accepts leading spaces and a sign, so the first character is checked too. */
	return *text >= '0' && *text <= '9' && *end == '\0' && *value >= min && *value <= max;
}

static int
parse_ip(char *text, struct uroce_address *address)
{
	const char *ip = strsep(&text, "/");
	unsigned long prefix = 0;
	uint8_t ipv4[4];
	bool is_ipv4;

	if (inet_pton(AF_INET, ip, ipv4) == 1)
		address->gid = uroce_gid_from_ipv4(ipv4);
	else if (inet_pton(AF_INET6, ip, address->gid.raw) != 1)
		return uroce_fail(
			EINVAL, "'%s' is not an IPv4 or IPv6 address; names are not looked up", ip);
	if (uroce_gid_is_unspecified(&address->gid) || uroce_gid_is_multicast(&address->gid))
		return uroce_fail(EINVAL, "%s cannot be a port's own address", ip);
	is_ipv4 = uroce_gid_is_ipv4(&address->gid);
	if (text != NULL && !parse_number(text, 0, is_ipv4 ? 32 : 128, &prefix))
		return uroce_fail(EINVAL, "'/%s' is not a prefix length for %s", text, ip);
	address->prefix = prefix;
	address->framing = is_ipv4 ? UROCE_FRAMING_IPV4 : UROCE_FRAMING_IPV6;
	return 0;
}

int
uroce_address_parse(const char *text, struct uroce_address *address)
{
	char copy[96];
	char *rest = copy;
	unsigned long vlan;

	*address = (struct uroce_address){0};
	if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
		return uroce_fail(EINVAL, "'%.40s...' is too long to be an address", text);
	if (parse_ip(strsep(&rest, ","), address) != 0)
		return EINVAL;
	while (rest != NULL) {
		const char *option = strsep(&rest, ",");

		if (strcmp(option, "v1") == 0)
			address->framing = UROCE_FRAMING_GRH;
		else if (strncmp(option, "vlan=", 5) == 0 &&
			 parse_number(option + 5, 1, MAX_VLAN, &vlan))
			address->vlan = (uint16_t)vlan;
		else
			return uroce_fail(EINVAL,
					  "address option '%s' is neither v1 nor vlan=1 to %d",
					  option, MAX_VLAN);
	}
	return 0;
}

int
uroce_addresses_parse(const char *text, struct uroce_address *addresses, uint32_t *count)
{
	char one[128];

	*count = 0;
	for (text += strspn(text, " "); *text != '\0'; text += strspn(text, " ")) {
		size_t len = strcspn(text, " ");

		if (*count == UROCE_MAX_GIDS)
			return uroce_fail(EINVAL, "a port has at most %d addresses",
					  UROCE_MAX_GIDS);
		snprintf(one, sizeof(one), "%.*s", (int)len, text);
		if (uroce_address_parse(one, &addresses[(*count)++]) != 0)
			return EINVAL;
		text += len;
	}
	return *count != 0 ? 0 : uroce_fail(EINVAL, "a port needs an address");
}

struct uroce_address_text
uroce_address_text(const struct uroce_address *address)
{
	char prefix[8] = "", vlan[12] = "";
	struct uroce_address_text out;

	if (address->prefix != 0)
		snprintf(prefix, sizeof(prefix), "/%u", address->prefix);
	if (address->vlan != 0)
		snprintf(vlan, sizeof(vlan), ",vlan=%u", address->vlan);
	snprintf(out.text, sizeof(out.text), "%s%.4s%.10s%s", uroce_gid_text(&address->gid).text,
		 prefix, vlan, address->framing == UROCE_FRAMING_GRH ? ",v1" : "");
	return out;
}
