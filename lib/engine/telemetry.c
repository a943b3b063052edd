/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/telemetry.h"

#include <pthread.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include "base/names.h"

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define rte_tel_data_add_dict_uint rte_tel_data_add_dict_u64
#endif

struct query {
	unsigned long engine; /* the first parameter, counted from 0 in the order of creation */
	unsigned long number; /* the second: an lcore's index, a QP number, or QPs to skip */
	struct rte_tel_data *data;
	unsigned long seen; /* QPs so far */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, uroce_engine) engines;

static void
add_counters(struct rte_tel_data *data, const struct uroce_counter_list *list, const void *counters)
{
	for (size_t i = 0; i < list->count; i++)
		rte_tel_data_add_dict_uint(data, list->names[i].name,
					   uroce_counter_at(counters, i));
}

static int
query_port(struct uroce_engine *engine, struct query *query)
{
	struct uroce_snapshot snapshot;

	uroce_collect_counters(&engine->collector, &snapshot);
	rte_tel_data_start_dict(query->data);
	rte_tel_data_add_dict_string(query->data, "port", snapshot.port);
	rte_tel_data_add_dict_uint(query->data, "link_up", snapshot.link_up);
	rte_tel_data_add_dict_uint(query->data, "lcores", snapshot.lcore_count);
	add_counters(query->data, &uroce_port_counter_list, &snapshot.port_counters);
	add_counters(query->data, &uroce_lcore_counter_list, &snapshot.total);
	return 0;
}

static int
query_lcore(struct uroce_engine *engine, struct query *query)
{
	struct uroce_snapshot snapshot;

	uroce_collect_counters(&engine->collector, &snapshot);
	if (query->number >= snapshot.lcore_count || !snapshot.lcores[query->number].answered)
		return -EINVAL;
	rte_tel_data_start_dict(query->data);
	rte_tel_data_add_dict_uint(query->data, "lcore", snapshot.lcores[query->number].lcore);
	add_counters(query->data, &uroce_lcore_counter_list,
		     &snapshot.lcores[query->number].counters);
	return 0;
}

static bool
list_qp(void *arg, const struct uroce_qp_report *report)
{
	struct query *query = arg;

	return query->seen++ < query->number ||
	       rte_tel_data_add_array_int(query->data, (int)report->qpn) == 0;
}

static int
query_qps(struct uroce_engine *engine, struct query *query)
{
	rte_tel_data_start_array(query->data, RTE_TEL_INT_VAL);
	uroce_collect_qps(&engine->collector, list_qp, query);
	return 0;
}

static int
query_qp(struct uroce_engine *engine, struct query *query)
{
	struct rte_tel_data *data = query->data;
	struct uroce_qp_report qp;

	if (query->number > UROCE_24_BITS ||
	    !uroce_collect_qp(&engine->collector, query->number, &qp))
		return -EINVAL;
	rte_tel_data_start_dict(data);
	rte_tel_data_add_dict_string(data, "type", uroce_qp_type_name(qp.type));
	rte_tel_data_add_dict_string(data, "state", uroce_qp_state_name(qp.state));
	rte_tel_data_add_dict_string(data, "dest", uroce_gid_text(&qp.dest).text);
	rte_tel_data_add_dict_uint(data, "dest_qpn", qp.dest_qpn);
	rte_tel_data_add_dict_uint(data, "unacked_psn", qp.unacked_psn);
	rte_tel_data_add_dict_uint(data, "next_psn", qp.next_psn);
	rte_tel_data_add_dict_uint(data, "expected_psn", qp.expected_psn);
	rte_tel_data_add_dict_uint(data, "round_trip_ns", qp.srtt_ns);
	rte_tel_data_add_dict_uint(data, "limit_mbps", (uint64_t)(qp.limit_gbps * 1000));
	add_counters(data, &uroce_qp_counter_list, &qp.counters);
	return 0;
}

static const struct {
	const char *name, *help;
	int (*run)(struct uroce_engine *engine, struct query *query);
} commands[] = {
	{"/uroce/port", "Counters of the port. Parameters: [engine]", query_port},
	{"/uroce/lcore", "Counters of an lcore. Parameters: engine,index", query_lcore},
	{"/uroce/qps", "Up to 512 QP numbers. Parameters: [engine[,skip]]", query_qps},
	{"/uroce/qp", "State and counters of a QP. Parameters: engine,qpn", query_qp},
};

static int
on_command(const char *name, const char *parameters, struct rte_tel_data *data)
{
	struct query query = {.data = data};
	struct uroce_engine *engine;
	int result = -EINVAL;
	char *end = "";

	if (parameters != NULL)
		query.engine = strtoul(parameters, &end, 0);
	if (*end == ',')
		query.number = strtoul(end + 1, &end, 0);
	pthread_mutex_lock(&lock);
	for (engine = LIST_FIRST(&engines); engine != NULL && query.engine != 0; query.engine--)
		engine = LIST_NEXT(engine, telemetry_link);
	for (size_t i = 0; i < UROCE_DIM(commands) && engine != NULL && *end == '\0'; i++)
		if (strcmp(name, commands[i].name) == 0)
			result = commands[i].run(engine, &query);
	pthread_mutex_unlock(&lock);
	return result;
}

static void
register_commands(void)
{
	for (size_t i = 0; i < UROCE_DIM(commands); i++)
		rte_telemetry_register_cmd(commands[i].name, on_command, commands[i].help);
}

void
uroce_telemetry_add(struct uroce_engine *engine)
{
	static pthread_once_t registered = PTHREAD_ONCE_INIT;
	struct uroce_engine *last;

	pthread_once(&registered, register_commands);
	pthread_mutex_lock(&lock);
	for (last = LIST_FIRST(&engines); last != NULL && LIST_NEXT(last, telemetry_link) != NULL;)
		last = LIST_NEXT(last, telemetry_link);
	if (last != NULL)
		LIST_INSERT_AFTER(last, engine, telemetry_link);
	else
		LIST_INSERT_HEAD(&engines, engine, telemetry_link);
	pthread_mutex_unlock(&lock);
}

void
uroce_telemetry_remove(struct uroce_engine *engine)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(engine, telemetry_link);
	pthread_mutex_unlock(&lock);
}
