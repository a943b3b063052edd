/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <grp.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "cli.h"
#include "config.h"
#include "drivers/port.h"
#include "engine/daemon.h"
#include "wire/gid.h"

/* With fewer CPUs, the daemon and two polling programs take turns on them. */
#define ROOMY_CPUS 4
#define ROOMY_SPIN_US 1000
#define SHARED_SPIN_US 50

static const char help[] =
	"Usage: uroce serve [OPTION...]\n"
	"\n"
	"The daemon, with the device uroce0, for programs under 'uroce run'. UROCE_SOCKET names "
	"its\n"
	"socket, for them too. It runs until SIGINT or SIGTERM.\n"
	"\n"
	"  --config FILE       an INI file whose keys are these flags; a flag overrides it\n"
	"  --port KIND[:NAME]  local, where nothing leaves the daemon (the default); or "
	"memif:NAME,\n"
	"                      a link to the other daemon that is given the same\n"
	"  --ip ADDR[/LEN]     an address, which may be repeated; it may end in ,vlan=ID or ,v1\n"
	"                      (on local: 127.0.0.1, ::1 and the host's own)\n"
	"  --group NAME        let that group use the socket too\n"
	"  --spin-us N         poll for this long after the last work (1000; under 4 CPUs, 50)\n"
	"  --exit-when-idle    end a second after the last program has\n"
	"\n"
	"Example:\n"
	"  uroce serve --port memif:link --ip 10.0.0.1/24\n";

struct addresses {
	char text[UROCE_MAX_GIDS * 100];
	unsigned int count;
};

static void
add_address(struct addresses *list, const char *text)
{
	size_t len = strlen(list->text);

	snprintf(list->text + len, sizeof(list->text) - len, "%s%s", list->count++ != 0 ? " " : "",
		 text);
}

static void
add_host_addresses(struct addresses *list)
{
	struct ifaddrs *all;

	add_address(list, "127.0.0.1");
	add_address(list, "::1");
	if (getifaddrs(&all) != 0)
		return;
	for (const struct ifaddrs *one = all; one != NULL && list->count < UROCE_MAX_GIDS;
	     one = one->ifa_next) {
		int family = one->ifa_addr != NULL && !(one->ifa_flags & IFF_LOOPBACK)
				     ? one->ifa_addr->sa_family
				     : AF_UNSPEC;
		union ibv_gid gid;

		if (family == AF_INET)
			gid = uroce_gid_from_ipv4(
				(const uint8_t *)&((const struct sockaddr_in *)one->ifa_addr)
					->sin_addr);
		else if (family == AF_INET6)
			memcpy(&gid, &((const struct sockaddr_in6 *)one->ifa_addr)->sin6_addr,
			       sizeof(gid));
		else
			continue;
		add_address(list, uroce_gid_text(&gid).text);
	}
	freeifaddrs(all);
}

static void
add_given_address(struct addresses *list)
{
	struct uroce_address address;

	if (list->count == UROCE_MAX_GIDS)
		cli_usage_error("a port has at most %d addresses", UROCE_MAX_GIDS);
	if (uroce_address_parse(optarg, &address) != 0)
		cli_usage_error("--ip: %s", uroce_reason());
	add_address(list, optarg);
}

static void
on_ready(const char *socket, const struct uroce_daemon_conf *conf)
{
	fprintf(stderr, "uroce serve: uroce0 is on port %s, as %s; its socket is %s\n", conf->port,
		conf->addresses, socket);
}

enum {
	OPT_CONFIG = 1,
	OPT_PORT,
	OPT_IP,
	OPT_GROUP,
	OPT_SPIN,
	OPT_EXIT
};

static const struct option options[] = {
	{"config", required_argument, NULL, OPT_CONFIG},
	{"port", required_argument, NULL, OPT_PORT},
	{"ip", required_argument, NULL, OPT_IP},
	{"group", required_argument, NULL, OPT_GROUP},
	{"spin-us", required_argument, NULL, OPT_SPIN},
	{"exit-when-idle", no_argument, NULL, OPT_EXIT},
	{"help", no_argument, NULL, 'h'},
	{0},
};

struct settings {
	struct uroce_daemon_conf conf;
	struct addresses addresses;
	bool addresses_from_file;
};

static void
take_option(void *arg, int option)
{
	struct settings *settings = arg;

	if (option == OPT_PORT) {
		if (uroce_port_driver(optarg) == NULL)
			cli_usage_error("%s", uroce_reason());
		settings->conf.port = optarg;
	} else if (option == OPT_IP) {
		if (settings->addresses_from_file)
			settings->addresses = (struct addresses){0};
		settings->addresses_from_file = false;
		add_given_address(&settings->addresses);
	} else if (option == OPT_GROUP) {
		if (getgrnam(optarg) == NULL)
			cli_usage_error("there is no group '%s'", optarg);
		settings->conf.group = optarg;
	} else if (option == OPT_SPIN) {
		settings->conf.spin_us = cli_number(0, UINT32_MAX);
	} else if (option == OPT_EXIT) {
		settings->conf.exit_when_idle = true;
	}
}

/* The file first, wherever its flag stands, and then the other flags. */
static void
read_settings(int argc, char **argv, struct settings *settings)
{
	int option;

	while ((option = cli_next_option(argc, argv, options, help)) != -1)
		if (option == OPT_CONFIG)
			config_read(optarg, options, take_option, settings);
	cli_expect_end(argc, argv);
	settings->addresses_from_file = true;
	for (optind = 0; (option = cli_next_option(argc, argv, options, help)) != -1;)
		take_option(settings, option);
}

int
cmd_serve(int argc, char **argv)
{
	struct settings settings = {.conf = {.port = "local",
					     .addresses = settings.addresses.text,
					     .on_ready = on_ready}};
	struct uroce_daemon_conf *conf = &settings.conf;
	cpu_set_t cpus;

	conf->shares_cpus =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) < ROOMY_CPUS;
	conf->spin_us = conf->shares_cpus ? SHARED_SPIN_US : ROOMY_SPIN_US;
	read_settings(argc, argv, &settings);
	if (settings.addresses.count == 0 && uroce_port_driver(conf->port) != &uroce_driver_local)
		cli_usage_error("%s needs an address: give --ip", conf->port);
	if (settings.addresses.count == 0)
		add_host_addresses(&settings.addresses);

	switch (uroce_daemon_run(conf)) {
	case 0:
		return CLI_DONE;
	case EINVAL:
		cli_usage_error("%s", uroce_reason());
	default:
		return cli_failure("%s", uroce_reason());
	}
}
