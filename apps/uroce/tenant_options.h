/* SPDX-License-Identifier: BSD-3-Clause */

/* A tenant's settings, as options of 'uroce tenant add' and keys of a [tenant NAME] section. */

#ifndef UROCE_TENANT_OPTIONS_H
#define UROCE_TENANT_OPTIONS_H

#include "common/options.h"
#include "daemon/daemon.h"

struct tenant_settings {
	struct uroce_tenant_conf conf;
	uint16_t vlan;
	/* If so, the first on the command line replaces them all. */
	bool addresses_are_from_file, gateways_are_from_file;
};

/* Fills a struct tenant_settings. */
extern const struct cli_option tenant_options[];

/* The NAME of a section [tenant NAME]; NULL for any other section. Exits if it is not a name. */
const char *tenant_of_section(const char *section);

/* These two exit if something is wrong or missing. */
void tenant_set_name(struct tenant_settings *tenant, const char *name);
const struct uroce_tenant_conf *tenant_finish(struct tenant_settings *tenant);

/* A rate limit in Gb/s, as Mb/s. */
uint32_t tenant_rate(struct cli_value value);

#endif
