/* SPDX-License-Identifier: BSD-3-Clause */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "common/options.h"
#include "uroce/analyze/analyze.h"
#include "uroce/commands.h"

struct arguments {
	const char *plot;
	bool all, json;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"plot", "FILE.svg", "draw PSN against time, for the flows in the worst trouble",
	 CLI_TEXT(plot)},
	{"all", NULL, "list every flow, and not just twenty", CLI_FLAG(all)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce analyze FILE [OPTION...]\n",
	.description =
		"Reads a capture from any RoCE or InfiniBand network, and says what is wrong and what to do.\n"
		"FILE is pcap or pcapng, gzipped or not; or - for standard input. SIGINT ends the reading,\n"
		"and prints the result so far.\n",
	.options = options,
	.example = "uroce capture --seconds 5 --snap 128 - | uroce analyze -\n",
};
/* clang-format on */

static uroce_printf(2) void warn(struct analyze_report *report, const char *format, ...)
{
	struct cli_line *line = &report->warnings[report->warning_count++];
	va_list args;

	va_start(args, format);
	vsnprintf(line->text, sizeof(line->text), format, args);
	va_end(args);
	cli_note("warning: %s", line->text);
}

static void
warn_if_incomplete(struct analyze_report *report, const struct uroce_reader *reader)
{
	const struct uroce_analysis *analysis = report->analysis;
	uint64_t unfollowed = analysis->counters[UROCE_COUNT_UNFOLLOWED].count;

	if (cli_stop || uroce_reader_damage(reader) != NULL)
		warn(report, "%s; the results are of the first %" PRIu64 " frames",
		     cli_stop ? "the reading was stopped" : uroce_reader_damage(reader),
		     analysis->frames);
	if (uroce_reader_drops(reader) != 0)
		warn(report, "the capturing program says that it left out %" PRIu64 " frames",
		     uroce_reader_drops(reader));
	if (analysis->unknown_link_frames != 0)
		warn(report, "%" PRIu64 " frames have a link type that is not read, such as %u",
		     analysis->unknown_link_frames, analysis->unknown_link_type);
	if (analysis->flow_count == UROCE_MAX_FLOWS)
		warn(report,
		     "only the first %d flows are followed, which leaves out %" PRIu64 " packets",
		     UROCE_MAX_FLOWS, unfollowed);
	else if (unfollowed != 0)
		warn(report,
		     "%" PRIu64 " packets are cut off within their headers, and were not followed: "
		     "capture 128 bytes of each",
		     unfollowed);
	if (analysis->connection_count == UROCE_MAX_CM_CONNECTIONS)
		warn(report, "only the first %d connection requests are followed",
		     UROCE_MAX_CM_CONNECTIONS);
}

static bool
is_same_file(int fd, const char *path)
{
	struct stat one, other;

	return fstat(fd, &one) == 0 && stat(path, &other) == 0 && S_ISREG(one.st_mode) &&
	       one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

static int
read_capture(struct analyze_report *report, struct uroce_analysis *analysis, const char *path,
	     const char *plot)
{
	int fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	struct uroce_reader *reader;
	struct uroce_captured frame;

	if (fd < 0)
		return cli_failure("cannot read %s: %s", report->name.text, strerror(errno));
	if (isatty(fd))
		cli_usage_error("%s is a terminal: pipe a capture in, or name a file",
				report->name.text);
	if (plot != NULL && is_same_file(fd, plot))
		cli_usage_error("--plot would overwrite the capture");
	cli_eof_on_stop(fd);
	if ((reader = uroce_reader_open(fd)) == NULL)
		return cli_failure("%s: %s", report->name.text, uroce_last_error());
	while (uroce_reader_next(reader, &frame))
		uroce_analysis_add(analysis, &frame);
	cli_eof_on_stop(-1);
	uroce_analysis_finish(analysis);
	report->finding_count = uroce_analysis_findings(analysis, report->findings);
	warn_if_incomplete(report, reader);
	uroce_reader_close(reader);
	if (analysis->counters[UROCE_COUNT_ROCE].count == 0 &&
	    analysis->counters[UROCE_COUNT_FRAGMENT].count == 0)
		return cli_failure("%s holds no RoCE among its %" PRIu64
				   " frames. An RNIC's own packets pass the kernel by: capture on "
				   "its RDMA device (tcpdump -i mlx5_0), or at a mirror port",
				   report->name.text, analysis->frames);
	return CLI_DONE;
}

static int
write_plot(const struct analyze_report *report, const char *path)
{
	int error = analyze_chart_write(report, path);

	if (error == ENODATA)
		return cli_failure("there is nothing to plot: no flow has a run of PSNs");
	return error == 0 ? CLI_DONE : cli_failure("cannot write %s: %s", path, strerror(error));
}

int
cmd_analyze(int argc, char **argv)
{
	static struct analyze_report report;
	struct arguments args = {0};
	char **operands = cli_parse(&syntax, argc, argv, &args);
	const char *path = operands[0], *plot = args.plot;
	struct uroce_analysis *analysis;
	int status;

	if (path == NULL)
		cli_usage_error("the file is missing: give its name, or - for standard input");
	cli_expect_end(operands + 1);
	report.all_flows = args.all;
	report.name = cli_escape(strcmp(path, "-") == 0 ? "standard input" : path);
	if ((report.analysis = analysis = uroce_analysis_create()) == NULL)
		return cli_failure("%s", uroce_last_error());
	if (plot != NULL)
		analyze_chart_begin(analysis);
	status = read_capture(&report, analysis, path, plot);
	if (status == CLI_DONE)
		(args.json ? analyze_print_json : analyze_print_table)(&report);
	if (status == CLI_DONE && plot != NULL)
		status = write_plot(&report, plot);
	uroce_analysis_destroy(analysis);
	return status;
}
