/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/network_option.h"
#include "uroce/commands.h"
#include "uroce/monitor_client.h"
#include "uroce/nvme/report.h"
#include "uroce/stat/stat.h"

#define SINGLE_REPORT_SECONDS 0.1
#define CLEAR_SCREEN "\033[H\033[J"

struct request {
	struct monitor_target engine;
	bool no_qps;
	uint32_t qpn; /* the only QP to show, if `view.details` is set */
	uint64_t count;
	double interval;
	void (*print)(const struct stat_view *view);
	struct stat_view view;
};

/* Ends each text. Sorts the QPs, and drops those that are not asked for or were reported twice. */
static void
filter_qps(const struct request *request, struct uroce_snapshot *snapshot)
{
	struct uroce_qp_report *qps = snapshot->qps;
	uint32_t kept = 0;

	snapshot->port[sizeof(snapshot->port) - 1] = '\0';
	snapshot->pipeline.program[sizeof(snapshot->pipeline.program) - 1] = '\0';
	for (unsigned int i = 0; i < UROCE_PIPELINE_COUNTERS; i++)
		snapshot->pipeline.counters[i][UROCE_PIPELINE_NAME_SIZE - 1] = '\0';
	for (unsigned int i = 0; i < UROCE_MAX_TENANTS; i++) {
		struct uroce_tenant_info *info = &snapshot->tenants[i].info;

		info->name[sizeof(info->name) - 1] = '\0';
		info->address_count = UROCE_MIN(info->address_count, UROCE_MAX_GIDS);
	}
	qsort(qps, snapshot->qp_count, sizeof(*qps), stat_compare_qpns);
	for (uint32_t i = 0; i < snapshot->qp_count; i++) {
		qps[i].failure[sizeof(qps[i].failure) - 1] = '\0';
		if ((!request->view.details || qps[i].qpn == request->qpn) &&
		    qps[i].lane < snapshot->lcore_count && qps[i].tenant < UROCE_MAX_TENANTS &&
		    (kept == 0 || qps[kept - 1].qpn != qps[i].qpn))
			qps[kept++] = qps[i];
	}
	snapshot->qp_count = kept;
}

static int
fetch(const struct request *request, int connection, struct monitor_reply *reply)
{
	struct uroce_monitor_query query = {.topic = request->view.with_qps ? UROCE_TOPIC_QPS
									    : UROCE_TOPIC_COUNTERS};
	struct uroce_snapshot *snapshot;

	if (monitor_request(&request->engine, connection, &query, reply) != 0)
		return errno;
	snapshot = reply->memory;
	if (reply->size < sizeof(*snapshot) ||
	    reply->size < sizeof(*snapshot) + snapshot->qp_count * sizeof(*snapshot->qps) ||
	    snapshot->lcore_count > UROCE_MAX_LANES || snapshot->address_count > UROCE_MAX_GIDS ||
	    snapshot->network >= UROCE_NETWORKS)
		return uroce_fail(EPROTO, "the engine's answer makes no sense");
	filter_qps(request, snapshot);
	if (request->view.details && snapshot->qp_count == 0)
		return uroce_fail(ENOENT, "the engine has no QP %#x that you may see",
				  request->qpn);
	return 0;
}

static void
show(struct request *request, bool is_first)
{
	struct winsize terminal;

	if (request->count != 1 && request->print == stat_print_table) {
		bool is_screen = ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) == 0;

		request->view.rows = is_screen ? terminal.ws_row : 0;
		fputs(is_screen ? CLEAR_SCREEN : is_first ? "" : "\n", stdout);
	}
	request->view.nvme = request->engine.tenant == NULL && !request->view.details
				     ? nvme_reports_fetch(request->engine.pid)
				     : json_array();
	request->print(&request->view);
	json_decref(request->view.nvme);
}

static void
pause_for(double seconds)
{
	nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
}

/* A target may be on an RNIC, or be the process that --pid names and have no engine of its own. */
static int
report_without_engine(const struct request *request)
{
	int error = errno;

	for (uint64_t done = 0; done < request->count && !cli_stop && fflush(stdout) == 0; done++) {
		json_t *targets = nvme_reports_fetch(request->engine.pid);

		if (error != ENODEV || json_array_size(targets) == 0)
			return cli_failure("%s", uroce_last_error());
		if (request->print == stat_print_json)
			cli_print_json(json_pack("{sO}", "nvme", targets));
		else if (request->print == stat_print_table)
			stat_print_nvme(targets);
		else
			stat_export_nvme(targets);
		json_decref(targets);
		if (done + 1 < request->count)
			pause_for(request->interval);
	}
	return CLI_DONE;
}

static int
report(struct request *request, int connection)
{
	struct monitor_reply before = {0}, now;

	/* Rates need an earlier snapshot. Prometheus computes its own. */
	if (request->print != stat_print_prometheus && fetch(request, connection, &before) != 0)
		return cli_failure("%s", uroce_last_error());
	for (uint64_t done = 0; done < request->count && fflush(stdout) == 0; done++) {
		if (before.memory != NULL)
			pause_for(request->interval);
		if (cli_stop)
			break;
		if (fetch(request, connection, &now) != 0)
			return cli_failure("%s", uroce_last_error());
		request->view.now = now.memory;
		request->view.before = before.memory;
		show(request, done == 0);
		if (before.memory != NULL)
			munmap(before.memory, before.size);
		before = now;
	}
	return CLI_DONE;
}

static void
take_qp(struct cli_value value, void *target)
{
	struct request *request = target;

	request->qpn = cli_qp_number(value);
	request->view.details = true;
}

static void
take_watch(struct cli_value value, void *target)
{
	struct request *request = target;

	if (request->count == 1)
		request->count = UINT64_MAX;
}

static void
take_format(struct cli_value value, void *target)
{
	struct request *request = target;

	if (request->print != stat_print_table)
		cli_usage_error("give one of --json and --prometheus, once");
	request->print = strcmp(value.name, "json") == 0 ? stat_print_json : stat_print_prometheus;
}

#define CLI_STRUCT struct request
/* clang-format off */
static const struct cli_option options[] = {
	{CLI_INCLUDE(engine, monitor_options)},
	{"qp", "N", "only that QP, with all its counters", CLI_CALL(take_qp)},
	{"no-qps", NULL, "only the port and the lcores", CLI_FLAG(no_qps), .flags = CLI_FIRST_MATCH},
	{CLI_INCLUDE_ROWS(network_options)},
	{"all", NULL, "show the counters that are 0 too", CLI_FLAG(view.all_counters)},
	{"watch", NULL, "repeat the report, like top, until SIGINT", CLI_CALL(take_watch)},
	{"count", "N", "print that many reports", CLI_NUMBER(count, 1, UINT32_MAX)},
	{"interval", "S", "the time that rates are taken over (0.1; when repeating, 1)",
	 CLI_SECONDS(interval)},
	{"json", NULL, "print one JSON object for each report", CLI_CALL(take_format)},
	{"prometheus", NULL, "print Prometheus's text format", CLI_CALL(take_format)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce stat [OPTION...]\n",
	.description =
		"The counters of a running engine, for its port, lcores and QPs; and each QP's state, PSNs,\n"
		"rates and round trip. Counters have mlx5's names where it has the same one.\n",
	.options = options,
	.example = "uroce stat --watch\n",
};
/* clang-format on */

int
cmd_stat(int argc, char **argv)
{
	struct request request = {.count = 1, .print = stat_print_table};
	int connection;

	cli_expect_end(cli_parse(&syntax, argc, argv, &request));
	request.view.with_qps = !request.no_qps;
	if (request.view.details && !request.view.with_qps)
		cli_usage_error("--qp and --no-qps exclude each other");
	if (request.print == stat_print_prometheus && request.count != 1)
		cli_usage_error("--prometheus prints once: leave out --watch and --count");
	if (request.interval == 0)
		request.interval = request.count != 1 ? 1 : SINGLE_REPORT_SECONDS;
	if (request.count != 1)
		cli_catch_stop();
	connection = monitor_connect(&request.engine);
	return connection >= 0 ? report(&request, connection) : report_without_engine(&request);
}
