/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/serve/settings.h"

#include <sched.h>

#include "verbs/ipc.h"

/* With fewer CPUs than this, the daemon has to share one with two polling programs. */
#define DEDICATED_CPUS 4
#define DEDICATED_SPIN_US 1000
#define SHARED_SPIN_US 50

void
serve_set_defaults(struct uroce_daemon_conf *conf)
{
	cpu_set_t cpus;

	conf->shares_cpus =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) < DEDICATED_CPUS;
	conf->spin_us = conf->shares_cpus ? SHARED_SPIN_US : DEDICATED_SPIN_US;
}

/* On the command line, these belong to the latest --port, or before any to the first. */
void
serve_take_for_port(struct cli_value value, void *target)
{
	struct serve_settings *settings = target;
	const struct cli_option *row = port_link_options;

	if (!value.is_from_file && strcmp(value.name, "port") == 0 &&
	    settings->port_flags++ == UROCE_MAX_DEVICES)
		cli_usage_error("a daemon has at most %d ports", UROCE_MAX_DEVICES);
	while (strcmp(row->name, value.name) != 0)
		row++;
	value.option = row;
	row->take(value,
		  (char *)&settings->ports[UROCE_MAX(settings->port_flags, 1) - 1] + row->offset);
}

static void
take_class_part(struct uroce_class_conf *class, const char *part)
{
	const char *equals = strchr(part, '=');
	struct cli_value value = {"qos-class", equals != NULL ? equals + 1 : ""};

	if (strcasecmp(part, "strict") == 0)
		class->is_strict = true;
	else if (strncasecmp(part, "weight=", strlen("weight=")) == 0)
		class->weight = cli_number(value, 1, UROCE_MAX_WEIGHT);
	else if (strncasecmp(part, "gbps=", strlen("gbps=")) == 0)
		class->mbps = tenant_rate(value);
	else
		cli_usage_error(
			"--qos-class takes strict, weight=N and gbps=R after the class, not '%s'",
			part);
}

void
serve_take_class(struct cli_value value, void *target)
{
	struct uroce_qos_conf *qos = &((struct serve_settings *)target)->conf.qos;
	char *text = strdupa(value.text), *rest;
	const char *part = strtok_r(text, ", \t", &rest);
	struct uroce_class_conf *class;

	value.text = part != NULL ? part : "";
	class = &qos->classes[cli_number(value, 0, UROCE_CLASSES - 1)];
	*class = (struct uroce_class_conf){0};
	while ((part = strtok_r(NULL, ", \t", &rest)) != NULL)
		take_class_part(class, part);
	if (class->is_strict && class->weight != 0)
		cli_usage_error("class %s is either strict or has a weight", value.text);
	qos->has_classes = true;
}

void
serve_take_trust(struct cli_value value, void *target)
{
	static const char *const choices[] = {"dscp", "sl", NULL};
	struct uroce_qos_conf *qos = &((struct serve_settings *)target)->conf.qos;

	qos->trusts_sl = cli_choice("--qos-trust", value.text, choices);
	qos->has_classes = true;
}

const struct cli_option *
serve_find_section(const char *section, void **target)
{
	struct serve_settings *settings = *target;
	const char *name = tenant_of_section(section);
	struct tenant_settings *tenant = settings->tenants;
	uint32_t number;

	if (name == NULL &&
	    strncasecmp(section, UROCE_DEVICE_PREFIX, strlen(UROCE_DEVICE_PREFIX)) != 0)
		return NULL;
	if (name == NULL) {
		if (sscanf(section + strlen(UROCE_DEVICE_PREFIX), "%u", &number) != 1 ||
		    number >= UROCE_MAX_DEVICES)
			cli_usage_error("a device's section is [uroce0] to [uroce%d]",
					UROCE_MAX_DEVICES - 1);
		settings->conf.port_count = UROCE_MAX(settings->conf.port_count, number + 1);
		*target = &settings->ports[number];
		return port_link_options;
	}
	while (tenant < settings->tenants + settings->conf.tenant_count &&
	       strcasecmp(tenant->conf.name, name) != 0)
		tenant++;
	if (tenant == settings->tenants + UROCE_DIM(settings->tenants))
		cli_usage_error("a daemon has at most %d tenants", UROCE_MAX_TENANTS - 1);
	if (tenant == settings->tenants + settings->conf.tenant_count) {
		tenant_set_name(tenant, name);
		settings->conf.tenant_count++;
	}
	*target = tenant;
	return tenant_options;
}

static void
finish_port(struct serve_settings *settings, unsigned int number)
{
	const struct port_options *shared = &settings->ports[0];
	struct port_options *port = &settings->ports[number];
	struct uroce_engine_conf *engine = &settings->conf.ports[number].engine;

	if (port->conf.port == NULL)
		cli_usage_error("uroce%u has no port: give one in the section [uroce%u]", number,
				number);
	settings->conf.ports[number].follows_kernel = port->conf.addresses == NULL;
	port_options_default_addresses(port);
	*engine = port->conf;
	engine->dscp = shared->conf.dscp;
	engine->priority = shared->conf.priority;
	engine->pfc = shared->conf.pfc;
	engine->tuning = shared->tuning.text;
}

/* Two devices with one address could not be told apart. Only local ports may share the host's. */
static void
check_overlap(const struct serve_settings *settings, unsigned int first, unsigned int second)
{
	struct uroce_address ones[UROCE_MAX_GIDS], others[UROCE_MAX_GIDS];
	uint32_t count = 0, other_count = 0;

	if (settings->conf.ports[first].follows_kernel ||
	    settings->conf.ports[second].follows_kernel)
		return;
	uroce_addresses_parse(settings->ports[first].conf.addresses, ones, &count);
	uroce_addresses_parse(settings->ports[second].conf.addresses, others, &other_count);
	for (uint32_t i = 0; i < count; i++)
		for (uint32_t other = 0; other < other_count; other++)
			if (uroce_gid_equal(&ones[i].gid, &others[other].gid) &&
			    ones[i].vlan == others[other].vlan &&
			    !uroce_gid_is_link_local(&ones[i].gid))
				cli_usage_error("uroce%u and uroce%u both have the address %s",
						first, second, uroce_gid_text(&ones[i].gid).text);
}

void
serve_finish(struct serve_settings *settings)
{
	struct uroce_daemon_conf *conf = &settings->conf;

	/* The flags replace the file's list of ports. */
	conf->port_count =
		settings->port_flags != 0 ? settings->port_flags : UROCE_MAX(conf->port_count, 1);
	for (unsigned int i = 0; i < conf->port_count; i++) {
		finish_port(settings, i);
		for (unsigned int other = 0; other < i; other++)
			check_overlap(settings, other, i);
	}
	for (unsigned int i = 0; i < conf->tenant_count; i++)
		settings->tenant_confs[i] = *tenant_finish(&settings->tenants[i]);
	conf->tenants = settings->tenant_confs;
	conf->lcores = settings->ports[0].lcores;
}
