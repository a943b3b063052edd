/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "cli.h"
#include "engine/daemon.h"
#include "wire/gid.h"

/* With fewer CPUs, the daemon and two polling programs take turns on them. */
#define ROOMY_CPUS 4
#define ROOMY_SPIN_US 1000

static const char help[] =
	"Usage: uroce serve [OPTION...]\n"
	"\n"
	"The daemon, with the device uroce0, for programs under 'uroce run'. UROCE_SOCKET names "
	"its\n"
	"socket, for them too. It runs until SIGINT or SIGTERM.\n"
	"\n"
	"  --port KIND[:NAME]  local, where nothing leaves the daemon (the default); or "
	"memif:NAME,\n"
	"                      a link to the other daemon that is given the same\n"
	"  --ip ADDR[/LEN]     an address, which may be repeated; it may end in ,vlan=ID or ,v1\n"
	"                      (on local: 127.0.0.1, ::1 and the host's own)\n"
	"  --group NAME        let that group use the socket too\n"
	"  --spin-us N         poll for this long after the last work (1000; under 4 CPUs, 0)\n"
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

int
cmd_serve(int argc, char **argv)
{
	enum {
		OPT_PORT = 1,
		OPT_IP,
		OPT_GROUP,
		OPT_SPIN,
		OPT_EXIT
	};
	static const struct option options[] = {
		{"port", required_argument, NULL, OPT_PORT},
		{"ip", required_argument, NULL, OPT_IP},
		{"group", required_argument, NULL, OPT_GROUP},
		{"spin-us", required_argument, NULL, OPT_SPIN},
		{"exit-when-idle", no_argument, NULL, OPT_EXIT},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	struct addresses addresses = {0};
	struct uroce_daemon_conf conf = {
		.port = "local", .addresses = addresses.text, .on_ready = on_ready};
	cpu_set_t cpus;
	int option;

	conf.shares_cpus =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) < ROOMY_CPUS;
	conf.spin_us = conf.shares_cpus ? 0 : ROOMY_SPIN_US;
	while ((option = cli_next_option(argc, argv, options, help)) != -1) {
		if (option == OPT_PORT)
			conf.port = optarg;
		else if (option == OPT_IP)
			add_given_address(&addresses);
		else if (option == OPT_GROUP)
			conf.group = optarg;
		else if (option == OPT_SPIN)
			conf.spin_us = cli_number(0, UINT32_MAX);
		else
			conf.exit_when_idle = true;
	}
	cli_expect_end(argc, argv);
	if (addresses.count == 0 && strcmp(conf.port, "local") == 0)
		add_host_addresses(&addresses);
	else if (addresses.count == 0 && strncmp(conf.port, "memif", strlen("memif")) == 0)
		cli_usage_error("memif needs an address: give --ip");
	else if (addresses.count == 0)
		conf.addresses = NULL;

	switch (uroce_daemon_run(&conf)) {
	case 0:
		return CLI_DONE;
	case EINVAL:
		cli_usage_error("%s", uroce_reason());
	default:
		return cli_failure("%s", uroce_reason());
	}
}
