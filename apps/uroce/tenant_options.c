/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/tenant_options.h"

#include <math.h>
#include <rte_ether.h>
#include <unistd.h>

#include "uroce/device_option.h"

#define MAX_VLAN 4094
#define MAX_GBPS 800

uint32_t
tenant_rate(struct cli_value value)
{
	return (uint32_t)lround(cli_real(value, 0.001, MAX_GBPS) * 1000);
}

static void
take_rate(struct cli_value value, void *target)
{
	*(uint32_t *)target = tenant_rate(value);
}

static void
take_ip(struct cli_value value, void *target)
{
	struct tenant_settings *tenant = target;
	struct uroce_vf_addresses *own = &tenant->conf.own;

	if (tenant->addresses_are_from_file != value.is_from_file)
		own->count = 0;
	tenant->addresses_are_from_file = value.is_from_file;
	if (own->count == UROCE_MAX_GIDS)
		cli_usage_error("a tenant has at most %d addresses", UROCE_MAX_GIDS);
	own->addresses[own->count++] = cli_address(value);
}

static void
take_gateway(struct cli_value value, void *target)
{
	struct tenant_settings *tenant = target;
	struct uroce_vf_addresses *own = &tenant->conf.own;

	if (tenant->gateways_are_from_file != value.is_from_file)
		own->gateway_count = 0;
	tenant->gateways_are_from_file = value.is_from_file;
	if (own->gateway_count == UROCE_MAX_GATEWAYS)
		cli_usage_error("a tenant has at most %d gateways", UROCE_MAX_GATEWAYS);
	own->gateways[own->gateway_count++] = cli_address(value).gid;
}

static void
take_mac(struct cli_value value, void *target)
{
	struct rte_ether_addr mac;

	if (rte_ether_unformat_addr(value.text, &mac) != 0 ||
	    !rte_is_valid_assigned_ether_addr(&mac))
		cli_usage_error("--mac takes a unicast address such as 02:00:00:00:00:01, not '%s'",
				value.text);
	memcpy(target, &mac, sizeof(mac));
}

static void
take_group(struct cli_value value, void *target)
{
	if (snprintf(target, value.option->size, "%s", value.text) >= (int)value.option->size)
		cli_usage_error("there is no group '%s'", value.text);
}

/* The daemon may have another working directory. */
static void
take_socket(struct cli_value value, void *target)
{
	char directory[PATH_MAX] = "";

	if (*value.text != '/' && getcwd(directory, sizeof(directory)) == NULL)
		cli_usage_error("--socket needs a path that starts with /");
	if (snprintf(target, value.option->size, "%s%s%s", directory, *directory != '\0' ? "/" : "",
		     value.text) >= (int)value.option->size)
		cli_usage_error("a socket's whole path is at most %zu bytes",
				value.option->size - 1);
}

#define CLI_STRUCT struct tenant_settings
/* clang-format off */
const struct cli_option tenant_options[] = {
	{"ip", "ADDR[/LEN]", "an address of its own; may be repeated", CLI_CALL(take_ip)},
	{"gateway", "ADDR", "its router; may be repeated", CLI_CALL(take_gateway)},
	{"vlan", "ID", "the VLAN of its addresses (none)", CLI_NUMBER(vlan, 1, MAX_VLAN)},
	{"mac", "ADDR", "its MAC address (02:00 and the end of its first address)",
	 CLI_CUSTOM(conf.own.mac, take_mac)},
	{"device", "NAME", "the device whose port it shares (uroce0)",
	 CLI_CUSTOM(conf.device, take_device)},
	{"socket", "PATH", "its socket (the daemon's, a dot and its name)",
	 CLI_CUSTOM(conf.socket, take_socket)},
	{"group", "NAME", "let that group use its socket too", CLI_CUSTOM(conf.group, take_group)},
	{"weight", "N", "its share of a busy port, beside the others' (1)",
	 CLI_NUMBER(conf.weight, 1, UROCE_MAX_WEIGHT)},
	{"gbps", "R", "the most that it may send (no limit)", CLI_CUSTOM(conf.mbps, take_rate)},
	{"max-qps", "N", "the most QPs that it may have",
	 CLI_NUMBER(conf.most[UROCE_RES_QPS], 1, UINT32_MAX)},
	{"max-objects", "N", "the most CQs, memory regions and other objects",
	 CLI_NUMBER(conf.most[UROCE_RES_OBJECTS], 1, UINT32_MAX)},
	{"max-connections", "N", "the most connections to its socket",
	 CLI_NUMBER(conf.most[UROCE_RES_CONNECTIONS], 1, UINT32_MAX)},
	{"max-ring-bytes", "SIZE", "the most memory for its queues",
	 CLI_SIZE(conf.most[UROCE_RES_RING_BYTES], UINT64_C(256) << 30)},
	{0},
};
/* clang-format on */

const char *
tenant_of_section(const char *section)
{
	const char *name = section + strlen("tenant");

	if (strncasecmp(section, "tenant", strlen("tenant")) != 0 || strchr(" \t", *name) == NULL)
		return NULL;
	name += strspn(name, " \t");
	if (!uroce_tenant_name_is_valid(name))
		cli_usage_error(UROCE_TENANT_NAME_RULE ", as in [tenant blue]");
	return name;
}

void
tenant_set_name(struct tenant_settings *tenant, const char *name)
{
	if (name == NULL)
		cli_usage_error("the tenant's name is missing");
	if (!uroce_tenant_name_is_valid(name))
		cli_usage_error(UROCE_TENANT_NAME_RULE);
	snprintf(tenant->conf.name, sizeof(tenant->conf.name), "%s", name);
}

const struct uroce_tenant_conf *
tenant_finish(struct tenant_settings *tenant)
{
	struct uroce_vf_addresses *own = &tenant->conf.own;

	if (own->count == 0)
		cli_usage_error("the tenant %s needs an address: give it an ip", tenant->conf.name);
	for (uint32_t i = 0; tenant->vlan != 0 && i < own->count; i++) {
		if (own->addresses[i].vlan != 0 && own->addresses[i].vlan != tenant->vlan)
			cli_usage_error("the tenant %s is on VLAN %u, and its address on VLAN %u",
					tenant->conf.name, tenant->vlan, own->addresses[i].vlan);
		own->addresses[i].vlan = tenant->vlan;
	}
	return &tenant->conf;
}
