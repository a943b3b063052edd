/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>

#include "base/names.h"
#include "common/cli.h"
#include "uroce/stat/stat.h"
#include "verbs/ipc.h"

json_t *
stat_counters_json(const struct uroce_counter_list *list, const void *counters)
{
	json_t *object = json_object();

	for (size_t i = 0; i < list->count; i++)
		json_object_set_new(object, list->names[i].name,
				    json_integer((json_int_t)uroce_counter_at(counters, i)));
	return object;
}

json_t *
stat_addresses_json(const struct uroce_address *addresses, uint32_t count)
{
	json_t *array = json_array();

	for (uint32_t i = 0; i < count; i++)
		json_array_append_new(array, json_string(uroce_address_text(&addresses[i]).text));
	return array;
}

static json_t *
port_json(const struct stat_view *view)
{
	const struct uroce_snapshot *now = view->now;
	json_t *counters = stat_counters_json(&uroce_port_counter_list, &now->port_counters);
	struct stat_rates rates = stat_port_rates(view);
	json_t *addresses = stat_addresses_json(now->addresses, now->address_count);

	json_object_update_new(counters,
			       stat_counters_json(&uroce_lcore_counter_list, &now->total));
	return json_pack("{ss so sb si so so so}", "name", cli_escape(now->port).text, "addresses",
			 addresses, "link_up", now->link_up, "mtu", now->mtu, "tx_gbps",
			 cli_json_real(rates.tx_gbps), "rx_gbps", cli_json_real(rates.rx_gbps),
			 "counters", counters);
}

static json_t *
lcore_json(const struct uroce_lcore_report *lcore)
{
	return json_pack("{si sb so so}", "lcore", lcore->lcore, "answered", lcore->answered, "qps",
			 lcore->answered ? json_integer(lcore->qp_count) : json_null(), "counters",
			 lcore->answered
				 ? stat_counters_json(&uroce_lcore_counter_list, &lcore->counters)
				 : json_null());
}

static json_t *
qp_json(const struct stat_view *view, const struct uroce_qp_report *qp)
{
	bool connected = !uroce_gid_is_unspecified(&qp->dest);
	struct stat_rates rates = stat_qp_rates(view, qp);

	return json_pack(
		"{si ss ss si so so so si si si si si si so so so so so so ss? si}", "qpn", qp->qpn,
		"type", uroce_qp_type_name(qp->type), "state", uroce_qp_state_name(qp->state),
		"lcore", view->now->lcores[qp->lane].lcore, "pid",
		qp->pid != 0 ? json_integer(qp->pid) : json_null(), "dest",
		connected ? json_string(uroce_gid_text(&qp->dest).text) : json_null(), "dest_qpn",
		connected ? json_integer(qp->dest_qpn) : json_null(), "mtu", qp->mtu, "unacked_psn",
		qp->unacked_psn, "next_psn", qp->next_psn, "expected_psn", qp->expected_psn,
		"sends", qp->sends, "receives", qp->receives, "round_trip_us",
		cli_json_real(qp->srtt_ns != 0 ? qp->srtt_ns / 1e3 : NAN), "tx_gbps",
		cli_json_real(rates.tx_gbps), "rx_gbps", cli_json_real(rates.rx_gbps), "limit_gbps",
		cli_json_real(qp->limit_gbps != 0 ? qp->limit_gbps : NAN), "error",
		*qp->failure != '\0' ? json_string(cli_escape(qp->failure).text) : json_null(),
		"counters", stat_counters_json(&uroce_qp_counter_list, &qp->counters), "tenant",
		qp->tenant != 0 ? view->now->tenants[qp->tenant].info.name : NULL, "class",
		qp->traffic_class);
}

static json_t *
next_qp(void *arg, size_t index)
{
	const struct stat_view *view = arg;

	return index < view->now->qp_count ? qp_json(view, &view->now->qps[index]) : NULL;
}

void
stat_print_json(const struct stat_view *view)
{
	json_t *lcores = json_array(), *object;

	for (uint32_t i = 0; i < view->now->lcore_count; i++)
		json_array_append_new(lcores, lcore_json(&view->now->lcores[i]));
	object = json_pack("{si ss so so so}", "pid", view->now->pid, "network",
			   uroce_network_names[view->now->network], "device",
			   json_sprintf("uroce%u", view->now->number), "port", port_json(view),
			   "lcores", lcores);
	stat_add_sharing(view, object);
	json_object_set(object, "nvme", view->nvme);
	if (view->with_qps) {
		cli_print_json_with(
			object, (const struct cli_array[]){{"qps", next_qp, (void *)view}, {0}});
	} else {
		json_object_set_new(object, "qps", json_null());
		cli_print_json(object);
	}
}
