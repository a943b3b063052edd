/* SPDX-License-Identifier: BSD-3-Clause */

/* A device's classes, tenants and pipeline, in each of the three forms. */
#include <inttypes.h>
#include <math.h>

#include "uroce/stat/stat.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name cannot be put in parentheses */
#define FOREACH_TENANT(tenant, snapshot) \
	for (const struct uroce_tenant_report *tenant = (snapshot)->tenants; \
	     tenant < (snapshot)->tenants + UROCE_MAX_TENANTS; tenant++) \
		if (tenant->info.serial != 0)
/* NOLINTEND(bugprone-macro-parentheses) */

static double
class_gbps(const struct stat_view *view, unsigned int tc)
{
	return view->before == NULL ? NAN
				    : stat_gbps(view, view->now->classes[tc].sent.tx_bytes,
						view->before->classes[tc].sent.tx_bytes);
}

static struct stat_rates
tenant_rates(const struct stat_view *view, const struct uroce_tenant_report *tenant)
{
	const struct uroce_tenant_report *before =
		view->before != NULL ? &view->before->tenants[tenant - view->now->tenants] : NULL;

	if (before == NULL || before->info.serial != tenant->info.serial)
		return (struct stat_rates){NAN, NAN};
	return (struct stat_rates){
		stat_gbps(view, tenant->counters.tx_bytes, before->counters.tx_bytes),
		stat_gbps(view, tenant->counters.rx_bytes, before->counters.rx_bytes)};
}

static double
limit_gbps(uint32_t mbps)
{
	return mbps != 0 ? mbps / 1e3 : NAN;
}

static double
weight_of(const struct uroce_class_conf *conf)
{
	return conf->is_strict ? NAN : (double)UROCE_MAX(conf->weight, 1);
}

/* A counter that has no name is shown by its index, once it has counted something. */
static bool
name_counter(const struct uroce_snapshot *now, unsigned int index,
	     char name[UROCE_PIPELINE_NAME_SIZE])
{
	const char *given = now->pipeline.counters[index];

	if (*given != '\0')
		snprintf(name, UROCE_PIPELINE_NAME_SIZE, "%s", given);
	else
		snprintf(name, UROCE_PIPELINE_NAME_SIZE, "%u", index);
	return *given != '\0' || now->pipeline_counters[index] != 0;
}

static unsigned int
print_classes(const struct stat_view *view)
{
	printf("\n%5s %7s %7s %7s %14s %18s %8s\n", "class", "weight", "limit", "tx Gb/s",
	       "tx_packets", "tx_bytes", "pauses");
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
		const struct uroce_class_report *class = &view->now->classes[tc];

		printf("%5u %7s %7s %7s %14" PRIu64 " %18" PRIu64 " %8" PRIu64 "\n", tc,
		       class->conf.is_strict ? "strict"
					     : stat_figure(weight_of(&class->conf), 0).text,
		       stat_figure(limit_gbps(class->conf.mbps), 3).text,
		       stat_figure(class_gbps(view, tc), 2).text, class->sent.tx_packets,
		       class->sent.tx_bytes, class->pauses);
	}
	return 2 + UROCE_CLASSES;
}

static unsigned int
print_tenants(const struct stat_view *view)
{
	unsigned int count = 0;

	FOREACH_TENANT(tenant, view->now) {
		struct stat_rates rates = tenant_rates(view, tenant);

		if (count++ == 0)
			printf("\n%-12s %4s %6s %7s %6s %7s %7s %12s %12s  %s\n", "tenant", "link",
			       "weight", "limit", "QPs", "tx Gb/s", "rx Gb/s", "tx_packets",
			       "rx_packets", "address");
		printf("%-12s %4s %6u %7s %6u %7s %7s %12" PRIu64 " %12" PRIu64 "  %s\n",
		       tenant->info.name,
		       view->now->link_up && !tenant->link_is_cut ? "up" : "down",
		       tenant->info.weight, stat_figure(limit_gbps(tenant->info.mbps), 3).text,
		       tenant->qp_count, stat_figure(rates.tx_gbps, 2).text,
		       stat_figure(rates.rx_gbps, 2).text, tenant->counters.tx_packets,
		       tenant->counters.rx_packets,
		       uroce_address_text(tenant->info.addresses).text);
	}
	return count != 0 ? 2 + count : 0;
}

unsigned int
stat_print_sharing(const struct stat_view *view)
{
	const struct uroce_snapshot *now = view->now;
	unsigned int lines = (now->has_classes ? print_classes(view) : 0);
	char name[UROCE_PIPELINE_NAME_SIZE];

	lines += print_tenants(view);
	if (*now->pipeline.program == '\0')
		return lines;
	printf("\nPipeline %s\n", cli_escape(now->pipeline.program).text);
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++) {
		if (name_counter(now, i, name)) {
			printf("  %-31s%14" PRIu64 "\n", name, now->pipeline_counters[i]);
			lines++;
		}
	}
	return lines + 2;
}

static json_t *
class_json(const struct stat_view *view, unsigned int tc)
{
	const struct uroce_class_report *class = &view->now->classes[tc];

	return json_pack("{si sb so so so sI sI sI}", "class", tc, "strict", class->conf.is_strict,
			 "weight",
			 class->conf.is_strict ? json_null()
					       : json_integer(UROCE_MAX(class->conf.weight, 1)),
			 "limit_gbps", cli_json_real(limit_gbps(class->conf.mbps)), "tx_gbps",
			 cli_json_real(class_gbps(view, tc)), "tx_packets",
			 (json_int_t) class->sent.tx_packets, "tx_bytes",
			 (json_int_t) class->sent.tx_bytes, "pauses", (json_int_t) class->pauses);
}

static json_t *
tenant_json(const struct stat_view *view, const struct uroce_tenant_report *tenant)
{
	const struct uroce_tenant_info *info = &tenant->info;
	struct stat_rates rates = tenant_rates(view, tenant);

	return json_pack("{ss so so sb si so si so so so}", "name", info->name, "mac",
			 json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", info->mac[0], info->mac[1],
				      info->mac[2], info->mac[3], info->mac[4], info->mac[5]),
			 "addresses", stat_addresses_json(info->addresses, info->address_count),
			 "link_up", view->now->link_up && !tenant->link_is_cut, "weight",
			 info->weight, "limit_gbps", cli_json_real(limit_gbps(info->mbps)), "qps",
			 tenant->qp_count, "tx_gbps", cli_json_real(rates.tx_gbps), "rx_gbps",
			 cli_json_real(rates.rx_gbps), "counters",
			 stat_counters_json(&uroce_lcore_counter_list, &tenant->counters));
}

static json_t *
pipeline_json(const struct uroce_snapshot *now)
{
	char name[UROCE_PIPELINE_NAME_SIZE];
	json_t *counters;

	if (*now->pipeline.program == '\0')
		return json_null();
	counters = json_object();
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++)
		if (name_counter(now, i, name))
			json_object_set_new(counters, name,
					    json_integer((json_int_t)now->pipeline_counters[i]));
	return json_pack("{ss so}", "name", cli_escape(now->pipeline.program).text, "counters",
			 counters);
}

void
stat_add_sharing(const struct stat_view *view, json_t *object)
{
	json_t *classes = json_array(), *tenants = json_array();

	for (unsigned int tc = 0; view->now->has_classes && tc < UROCE_CLASSES; tc++)
		json_array_append_new(classes, class_json(view, tc));
	FOREACH_TENANT(tenant, view->now)
		json_array_append_new(tenants, tenant_json(view, tenant));
	json_object_update_new(object, json_pack("{so so so}", "classes", classes, "tenants",
						 tenants, "pipeline", pipeline_json(view->now)));
}

static void
export_classes(const struct uroce_snapshot *now)
{
	static const char *const names[][2] = {{"tx_packets", "frames built in a traffic class"},
					       {"tx_bytes", "their bytes"},
					       {"pauses", "PFC frames that paused the class"}};

	for (size_t i = 0; i < UROCE_DIM(names); i++) {
		stat_declare("class_", names[i][0], true, names[i][1]);
		for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
			const struct uroce_class_report *class = &now->classes[tc];
			const uint64_t values[] = {class->sent.tx_packets, class->sent.tx_bytes,
						   class->pauses};

			printf("uroce_class_%s_total{class=\"%u\"} %" PRIu64 "\n", names[i][0], tc,
			       values[i]);
		}
	}
}

/* A tenant's name needs no escaping. */
static void
export_tenants(const struct uroce_snapshot *now)
{
	const struct uroce_counter_list *list = &uroce_lcore_counter_list;

	stat_declare("tenant_", "qps", false, "QPs that a tenant has");
	FOREACH_TENANT(tenant, now)
		printf("uroce_tenant_qps{tenant=\"%s\"} %u\n", tenant->info.name, tenant->qp_count);
	for (size_t i = 0; i < list->count; i++) {
		stat_declare("tenant_", list->names[i].name, true, list->names[i].help);
		FOREACH_TENANT(tenant, now)
			printf("uroce_tenant_%s_total{tenant=\"%s\"} %" PRIu64 "\n",
			       list->names[i].name, tenant->info.name,
			       uroce_counter_at(&tenant->counters, i));
	}
	if (!now->has_classes)
		return;
	stat_declare("tenant_class_", "tx_bytes", true, "bytes that a tenant has built in a class");
	FOREACH_TENANT(tenant, now)
		for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++)
			printf("uroce_tenant_class_tx_bytes_total{tenant=\"%s\",class=\"%u\"} "
			       "%" PRIu64 "\n",
			       tenant->info.name, tc, tenant->sent[tc].tx_bytes);
}

void
stat_export_sharing(const struct uroce_snapshot *now)
{
	char name[UROCE_PIPELINE_NAME_SIZE];
	bool has_tenants = false;

	/* A sum that lacks an lcore's part would look like a restart. */
	for (uint32_t i = 0; i < now->lcore_count; i++)
		if (!now->lcores[i].answered)
			return;
	if (now->has_classes)
		export_classes(now);
	FOREACH_TENANT(tenant, now)
		has_tenants = true;
	if (has_tenants)
		export_tenants(now);
	if (*now->pipeline.program != '\0')
		stat_declare("", "pipeline", true, "the counters of the pipeline's program");
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++)
		if (name_counter(now, i, name))
			printf("uroce_pipeline_total{counter=\"%s\"} %" PRIu64 "\n", name,
			       now->pipeline_counters[i]);
}
