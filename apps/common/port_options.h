/* SPDX-License-Identifier: BSD-3-Clause */

/* The options that configure an engine's port and lcores. Several commands take them. */

#ifndef UROCE_COMMON_PORT_OPTIONS_H
#define UROCE_COMMON_PORT_OPTIONS_H

#include "base/limits.h"
#include "common/tuning_options.h"
#include "uroce_engine.h"

/* Addresses with spaces between them, as struct uroce_engine_conf takes them. */
struct address_list {
	char text[UROCE_MAX_GIDS * 100];
	unsigned int count;
	bool is_from_file; /* if so, the first address on the command line replaces them all */
};

/* `conf` points into the other members, so the structure must not be copied. */
struct port_options {
	struct uroce_engine_conf conf; /* except for `tuning`, whose text is below */
	const char *lcores;
	char **eal; /* the words after "--", or NULL */
	struct address_list addresses, gateways;
	struct tuning_text tuning;
};

/*
 * Each fills a struct port_options. The first is --config and the other two: those that each of
 * several ports has for itself, and those that they share.
 */
extern const struct cli_option port_options[], port_link_options[], port_engine_options[];

/* Gives a local port the host's addresses, if it was given none. Exits if a port needs --ip. */
void port_options_default_addresses(struct port_options *port);

/* Prints what the engine could not do of what was asked, and any addresses that were left out. */
void port_print_notice(const struct uroce_engine *engine);

#endif
