/* SPDX-License-Identifier: BSD-3-Clause */

/* The options that say where an engine runs, which several commands take. */

#ifndef UROCE_PORT_OPTIONS_H
#define UROCE_PORT_OPTIONS_H

#include <getopt.h>

#include "base/limits.h"
#include "common/tuning_options.h"
#include "uroce_engine.h"

/* Above any command's own. */
enum {
	OPT_CONFIG = 256,
	OPT_PORT,
	OPT_IP,
	OPT_GATEWAY,
	OPT_LINK_MTU,
	OPT_TAP,
	OPT_DSCP,
	OPT_PRIORITY,
	OPT_PFC,
	OPT_LCORES,
};

/* clang-format off */
#define PORT_OPTIONS \
	{"config", required_argument, NULL, OPT_CONFIG}, \
	{"port", required_argument, NULL, OPT_PORT}, \
	{"ip", required_argument, NULL, OPT_IP}, \
	{"gateway", required_argument, NULL, OPT_GATEWAY}, \
	{"link-mtu", required_argument, NULL, OPT_LINK_MTU}, \
	{"tap", required_argument, NULL, OPT_TAP}, \
	{"dscp", required_argument, NULL, OPT_DSCP}, \
	{"priority", required_argument, NULL, OPT_PRIORITY}, \
	{"pfc", required_argument, NULL, OPT_PFC}, \
	{"lcores", required_argument, NULL, OPT_LCORES}, \
	TUNING_OPTIONS

#define PORT_HELP \
	"  --config FILE       an INI file whose keys are these flags; a flag overrides it\n" \
	"  --port KIND[:NAME]  local, memif:NAME, af_xdp:INTERFACE[,zero-copy],\n" \
	"                      af_packet:INTERFACE, pci:ADDRESS or auxiliary:NAME\n" \
	"  --ip ADDR[/LEN]     an address, which may be repeated; it may end in ,vlan=ID or ,v1\n" \
	"                      (on a kernel interface, its own)\n" \
	"  --gateway ADDR      the router, for addresses that the kernel does not have\n" \
	"  --link-mtu N        of a NIC on vfio-pci (1500); 4192 carries a path MTU of 4096\n" \
	"  --tap NAME          where that NIC's other traffic goes (uroce0); or none\n" \
	"  --dscp N            for QPs that ask for no traffic class (0)\n" \
	"  --priority N        on a VLAN, for QPs that ask for no service level (0)\n" \
	"  --pfc on|off        pause that priority instead of dropping (off: left as it is)\n" \
	"  --lcores LIST       the CPUs to poll on, as EAL's --lcores\n" \
	TUNING_HELP
/* clang-format on */

struct address_list {
	char text[UROCE_MAX_GIDS * 100];
	unsigned int count;
	bool replace; /* the next one, being a flag's, replaces those of the file */
};

struct port_options {
	struct uroce_engine_conf conf; /* points into the lists, so this is not to be copied */
	const char *lcores;
	char **eal; /* what follows "--" */
	struct address_list addresses, gateways;
	struct tuning_text tuning;
};

/*
 * Reads the file of --config, wherever that stands, and then the flags. Those that are not the
 * port's go to `take`. Returns `argc` without the EAL options; `optind` is at the first other word.
 */
int port_options_read(struct port_options *port, int argc, char **argv,
		      const struct option *options, const char *help,
		      void (*take)(void *arg, int option), void *arg);

/* For a port that has no addresses of its own, and was given none. */
void port_options_default_addresses(struct port_options *port);

/* Prints what the engine could not do of what was asked, and any addresses that were left out. */
void port_print_notice(const struct uroce_engine *engine);

#endif
