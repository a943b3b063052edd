/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/port_options.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "drivers/netdev.h"

#define MIN_LINK_MTU 576
#define MAX_LINK_MTU 9216

/* The host's addresses that did not fit on a local port, for port_print_notice() to report. */
static struct {
	unsigned int count;
	union ibv_gid first;
	bool is_told;
} left_out;

static const char *
append(struct address_list *list, const char *text)
{
	size_t len = strlen(list->text);

	snprintf(list->text + len, sizeof(list->text) - len, "%s%s", list->count++ != 0 ? " " : "",
		 text);
	return list->text;
}

static const char *
add_address(struct address_list *list, struct cli_value value)
{
	if (list->is_from_file != value.is_from_file)
		*list = (struct address_list){.is_from_file = value.is_from_file};
	if (list->count == UROCE_MAX_GIDS)
		cli_usage_error("a port has at most %d addresses", UROCE_MAX_GIDS);
	cli_address(value);
	return append(list, value.text);
}

static void
take_ip(struct cli_value value, void *target)
{
	struct port_options *port = target;

	port->conf.addresses = add_address(&port->addresses, value);
}

static void
take_gateway(struct cli_value value, void *target)
{
	struct port_options *port = target;

	port->conf.gateways = add_address(&port->gateways, value);
}

static void
take_port(struct cli_value value, void *target)
{
	if (uroce_port_driver(value.text) == NULL)
		cli_usage_error("%s", uroce_last_error());
	cli_take_text(value, target);
}

/* The list is checked here because EAL rejects a bad one without saying what is wrong. */
static void
take_lcores(struct cli_value value, void *target)
{
	long cpus = sysconf(_SC_NPROCESSORS_CONF), highest = -1;

	if (value.text[strspn(value.text, "0123456789,-()@ ")] != '\0' ||
	    strpbrk(value.text, "0123456789") == NULL)
		cli_usage_error("--lcores takes CPUs, such as 2,4-5, or LCORE@CPU, not '%s'",
				value.text);
	for (char *at = (char *)value.text, depth = 0;; at++) {
		if (isdigit((unsigned char)*at)) {
			long number = strtol(at, &at, 10);

			highest = UROCE_MAX(highest, number);
		}
		depth += (*at == '(') - (*at == ')');
		/* The numbers before an @ are lcore ids, and not CPUs. */
		if (*at == '@')
			highest = -1;
		if ((*at == '\0' || (*at == ',' && depth == 0)) && highest >= cpus)
			cli_usage_error("--lcores names CPU %ld, and this host has 0 to %ld",
					highest, cpus - 1);
		if (*at == '\0')
			break;
	}
	cli_take_text(value, target);
}

#define CLI_STRUCT struct port_options
/* clang-format off */
const struct cli_option port_link_options[] = {
	{"port", "KIND[:NAME]", "local, shm:NAME, memif:NAME, af_xdp:INTERFACE[,zero-copy], "
	 "af_packet:INTERFACE, pci:ADDRESS or auxiliary:NAME",
	 CLI_CUSTOM(conf.port, take_port), .flags = CLI_ONE_VALUE},
	{"ip", "ADDR[/LEN]", "an address, which may end in ,vlan=ID or ,v1; may be repeated (on a "
	 "kernel interface, its own)", CLI_CALL(take_ip)},
	{"gateway", "ADDR", "the router, for addresses that the kernel does not have",
	 CLI_CALL(take_gateway)},
	{"link-mtu", "N", "the MTU of a NIC on vfio-pci (1500). It takes 4192 to carry a path "
	 "MTU of 4096",
	 CLI_NUMBER(conf.link_mtu, MIN_LINK_MTU, MAX_LINK_MTU), .flags = CLI_ONE_VALUE},
	{"tap", "NAME", "the interface for that NIC's other traffic, or none (uroce0)",
	 CLI_TEXT(conf.tap), .flags = CLI_ONE_VALUE},
	{0},
};

const struct cli_option port_engine_options[] = {
	{"dscp", "N", "the DSCP of QPs that ask for no traffic class (0)",
	 CLI_NUMBER(conf.dscp, 0, UROCE_MAX_DSCP), .flags = CLI_ONE_VALUE},
	{"priority", "N", "the VLAN priority of QPs that ask for no service level (0)",
	 CLI_NUMBER(conf.priority, 0, UROCE_MAX_PRIORITY), .flags = CLI_ONE_VALUE},
	{"pfc", "on|off", "pause that priority instead of dropping (off: left as it is)",
	 CLI_ON_OFF(conf.pfc), .flags = CLI_ONE_VALUE},
	{"lcores", "LIST", "the CPUs to poll on, as EAL's --lcores",
	 CLI_CUSTOM(lcores, take_lcores), .flags = CLI_ONE_VALUE},
	{CLI_INCLUDE(tuning, tuning_options), .flags = CLI_ONE_VALUE},
	{CLI_TYPED(eal, char ***), .flags = CLI_AFTER_DASHES},
	{0},
};

const struct cli_option port_options[] = {
	{"config", "FILE", "an INI file whose keys are these options; a flag overrides it",
	 .flags = CLI_CONFIG_FILE},
	{CLI_INCLUDE_ROWS(port_link_options)},
	{CLI_INCLUDE_ROWS(port_engine_options)},
	{0},
};
/* clang-format on */

static int
add_host_address(void *arg, const char *interface, const struct uroce_address *address)
{
	struct address_list *list = arg;

	if (strcmp(interface, "lo") == 0)
		return 0;
	if (list->count < UROCE_MAX_GIDS)
		append(list, uroce_gid_text(&address->gid).text);
	else if (left_out.count++ == 0)
		left_out.first = address->gid;
	return 0;
}

void
port_options_default_addresses(struct port_options *port)
{
	const struct uroce_driver *driver = uroce_port_driver(port->conf.port);

	if (port->conf.addresses != NULL || driver->read_link != NULL)
		return;
	if (driver != &uroce_driver_local)
		cli_usage_error("%s needs an address: give --ip", port->conf.port);
	left_out.count = 0;
	append(&port->addresses, "127.0.0.1");
	port->conf.addresses = append(&port->addresses, "::1");
	uroce_host_addresses(add_host_address, &port->addresses);
}

void
port_print_notice(const struct uroce_engine *engine)
{
	for (const char *line = uroce_engine_notice(engine); *line != '\0'; line += *line == '\n') {
		int len = (int)strcspn(line, "\n");

		fprintf(stderr, "uroce %s: note: %.*s\n", cli_command, len, line);
		line += len;
	}
	if (left_out.count != 0 && !left_out.is_told)
		cli_note("warning: a port has at most %d addresses, so it lacks %u of the host's, "
			 "from %s on: choose among them with --ip",
			 UROCE_MAX_GIDS, left_out.count, uroce_gid_text(&left_out.first).text);
	left_out.is_told = true;
}
