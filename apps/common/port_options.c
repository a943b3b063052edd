/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/port_options.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/config.h"
#include "drivers/netdev.h"

#define MIN_LINK_MTU 576
#define MAX_LINK_MTU 9216
#define FLAGS CONFIG_SECTIONS /* stands for the command line, beside the sections of a file */

static const struct option known[] = {PORT_OPTIONS};

/*
 * The host's addresses that found no room on a local port. port_print_notice() reports them,
 * because 'uroce run' takes a daemon's first line to mean that it is ready.
 */
static struct {
	unsigned int count;
	union ibv_gid first;
} left_out;

struct reading {
	/* The last value of each known option, in each section of the file and on the command line.
	 */
	const char *given[FLAGS + 1][UROCE_DIM(known)];
	struct port_options *port;
	void (*take)(void *arg, int option);
	void *arg;
};

static const char *
append(struct address_list *list, const char *text)
{
	size_t len = strlen(list->text);

	snprintf(list->text + len, sizeof(list->text) - len, "%s%s", list->count++ != 0 ? " " : "",
		 text);
	return list->text;
}

static const char *
take_address(struct address_list *list)
{
	struct uroce_address address;

	if (list->replace)
		*list = (struct address_list){0};
	if (list->count == UROCE_MAX_GIDS)
		cli_usage_error("a port has at most %d addresses", UROCE_MAX_GIDS);
	if (uroce_address_parse(optarg, &address) != 0)
		cli_usage_error("--%s: %s", cli_option_name, uroce_last_error());
	return append(list, optarg);
}

/* EAL answers a bad list with all of its help, and no word on what is wrong. */
static const char *
checked_lcores(void)
{
	long cpus = sysconf(_SC_NPROCESSORS_CONF), highest = -1;

	if (optarg[strspn(optarg, "0123456789,-()@ ")] != '\0' ||
	    strpbrk(optarg, "0123456789") == NULL)
		cli_usage_error("--lcores takes CPUs, such as 2,4-5, or LCORE@CPU, not '%s'",
				optarg);
	for (char *at = optarg, depth = 0;; at++) {
		if (isdigit((unsigned char)*at)) {
			long number = strtol(at, &at, 10);

			highest = UROCE_MAX(highest, number);
		}
		depth += (*at == '(') - (*at == ')');
		/* What came before it were lcores' own numbers. */
		if (*at == '@')
			highest = -1;
		if ((*at == '\0' || (*at == ',' && depth == 0)) && highest >= cpus)
			cli_usage_error("--lcores names CPU %ld, and this host has 0 to %ld",
					highest, cpus - 1);
		if (*at == '\0')
			return optarg;
	}
}

/* One place may override another. Within one, a second value is more likely a mistake. */
static void
warn_if_repeated(const char **given, int option)
{
	if (option == OPT_CONFIG || option == OPT_IP || option == OPT_GATEWAY)
		return;
	for (size_t i = 0; i < UROCE_DIM(known); i++) {
		if (known[i].val != option || strcmp(known[i].name, cli_option_name) != 0)
			continue;
		if (given[i] != NULL && strcmp(given[i], optarg) != 0)
			cli_warn("warning: %s%s takes one value, so '%s' replaces '%s'",
				 cli_location != NULL ? "" : "--", known[i].name, optarg, given[i]);
		given[i] = optarg;
	}
}

static void
take_option(void *arg, int option, enum config_section place)
{
	struct reading *reading = arg;
	struct port_options *port = reading->port;

	warn_if_repeated(reading->given[place], option);
	switch (option) {
	case OPT_CONFIG:
		break;
	case OPT_PORT:
		if (uroce_port_driver(optarg) == NULL)
			cli_usage_error("%s", uroce_last_error());
		port->conf.port = optarg;
		break;
	case OPT_IP:
		port->conf.addresses = take_address(&port->addresses);
		break;
	case OPT_GATEWAY:
		port->conf.gateways = take_address(&port->gateways);
		break;
	case OPT_LINK_MTU:
		port->conf.link_mtu = cli_number(MIN_LINK_MTU, MAX_LINK_MTU);
		break;
	case OPT_TAP:
		port->conf.tap = optarg;
		break;
	case OPT_DSCP:
		port->conf.dscp = cli_number(0, UROCE_MAX_DSCP);
		break;
	case OPT_PRIORITY:
		port->conf.priority = cli_number(0, UROCE_MAX_PRIORITY);
		break;
	case OPT_PFC:
		port->conf.pfc = cli_switch();
		break;
	case OPT_TUNING:
		port->conf.tuning = tuning_take(&port->tuning);
		break;
	case OPT_LCORES:
		port->lcores = checked_lcores();
		break;
	default:
		reading->take(reading->arg, option);
	}
}

int
port_options_read(struct port_options *port, int argc, char **argv, const struct option *options,
		  const char *help, void (*take)(void *arg, int option), void *arg)
{
	struct reading reading = {.port = port, .take = take, .arg = arg};
	int own = 1, option;

	while (own < argc && strcmp(argv[own], "--") != 0)
		own++;
	port->eal = own < argc ? argv + own + 1 : NULL;
	while ((option = cli_next_option(own, argv, options, help)) != -1) {
		if (option != OPT_CONFIG)
			continue;
		config_read(optarg, options, take_option, &reading);
		/* A later file may override this one. */
		memset(reading.given, 0, sizeof(reading.given));
	}
	port->addresses.replace = port->gateways.replace = true;
	for (optind = 0; (option = cli_next_option(own, argv, options, help)) != -1;)
		take_option(&reading, option, FLAGS);
	return own;
}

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
	if (left_out.count != 0)
		cli_warn("warning: a port has at most %d addresses, so it lacks %u of the host's, "
			 "from "
			 "%s on: choose among them with --ip",
			 UROCE_MAX_GIDS, left_out.count, uroce_gid_text(&left_out.first).text);
}
