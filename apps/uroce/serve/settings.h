/* SPDX-License-Identifier: BSD-3-Clause */

/* What 'uroce serve' has besides the options of one port: more ports, classes and tenants. */

#ifndef UROCE_SERVE_SETTINGS_H
#define UROCE_SERVE_SETTINGS_H

#include "common/port_options.h"
#include "uroce/tenant_options.h"

struct serve_settings {
	/* The first also has what all ports share. */
	struct port_options ports[UROCE_MAX_DEVICES];
	unsigned int port_flags; /* how many times --port has come so far */
	struct tenant_settings tenants[UROCE_MAX_TENANTS - 1];
	struct uroce_tenant_conf tenant_confs[UROCE_MAX_TENANTS - 1];
	const char *pipeline;
	struct uroce_daemon_conf conf;
};

/* Each takes a struct serve_settings. The first is for the rows of `port_link_options`. */
cli_take_fn serve_take_for_port, serve_take_class, serve_take_trust;
cli_find_section_fn serve_find_section;

/* Fills in the ports and tenants of `conf`. Exits if something is missing. */
void serve_finish(struct serve_settings *settings);

/* Fills in how the daemon shares CPUs with programs. */
void serve_set_defaults(struct uroce_daemon_conf *conf);

#endif
