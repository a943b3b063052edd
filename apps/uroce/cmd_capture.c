/* SPDX-License-Identifier: BSD-3-Clause */

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/network_option.h"
#include "loop/clock.h"
#include "loop/pcap.h"
#include "uroce/commands.h"
#include "uroce/monitor_client.h"

#define NAP_MS 1
#define FRAMES_A_ROUND 1024
#define OUTPUT_BUFFER (1 << 20)

struct recording {
	struct monitor_target engine;
	struct uroce_monitor_query query;
	uint64_t most, written;
	double seconds; /* 0 for no limit */
	FILE *out;
	int connection;
	struct uroce_capture_reader reader;
};

/* Returns whether more may be waiting. */
static bool
write_round(struct recording *recording)
{
	for (int i = 0; i < FRAMES_A_ROUND; i++) {
		if (recording->written == recording->most ||
		    !uroce_capture_reader_next(&recording->reader, recording->out))
			return false;
		recording->written++;
	}
	return !ferror(recording->out);
}

/* By a signal, so that the engine is let go even while a write waits for a stalled reader. */
static void
plan_the_end(const struct recording *recording)
{
	uint64_t ns = (uint64_t)(recording->seconds * 1e9);
	timer_t timer;

	cli_eof_on_stop(recording->connection);
	if (recording->seconds != 0 &&
	    timer_create(CLOCK_MONOTONIC,
			 &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM},
			 &timer) == 0)
		timer_settime(timer, 0,
			      &(struct itimerspec){.it_value = {(time_t)(ns / UROCE_SECOND),
								(long)(ns % UROCE_SECOND) | 1}},
			      NULL);
}

/* Returns the frames that the engine left out. */
static uint64_t
record(struct recording *recording)
{
	uint64_t missed;
	/* The engine may end, and so may the reader of a pipe. */
	struct pollfd ends[] = {{recording->connection, POLLIN, 0}, {fileno(recording->out), 0, 0}};

	uroce_pcapng_begin(recording->out, recording->reader.is_infiniband,
			   recording->query.filter.snap);
	while (!cli_stop && recording->written < recording->most)
		if (!write_round(recording) &&
		    (fflush(recording->out) != 0 || ferror(recording->out) ||
		     poll(ends, UROCE_DIM(ends), NAP_MS) > 0))
			break;
	cli_eof_on_stop(-1);
	close(recording->connection);
	missed = uroce_capture_reader_missed(&recording->reader);
	while (write_round(recording))
		continue;
	uroce_pcapng_end(recording->out, uroce_system_ns(CLOCK_REALTIME), missed);
	return missed;
}

static int
attach(struct recording *recording)
{
	struct monitor_reply answer;
	bool is_infiniband;

	recording->connection = monitor_connect(&recording->engine);
	if (recording->connection < 0 ||
	    monitor_request(&recording->engine, recording->connection,
			    &(struct uroce_monitor_query){.topic = UROCE_TOPIC_COUNTERS},
			    &answer) != 0)
		return errno;
	is_infiniband =
		answer.size >= sizeof(struct uroce_snapshot) &&
		((struct uroce_snapshot *)answer.memory)->network == UROCE_NETWORK_INFINIBAND;
	munmap(answer.memory, answer.size);
	if (monitor_request(&recording->engine, recording->connection, &recording->query,
			    &answer) != 0)
		return errno;
	uroce_capture_reader_init(&recording->reader, answer.memory, answer.size,
				  recording->query.filter.snap);
	recording->reader.is_infiniband = is_infiniband;
	return 0;
}

static void
take_qp(struct cli_value value, void *target)
{
	struct uroce_capture_filter *filter = target;

	if (filter->qp_count == UROCE_CAPTURE_QPS)
		cli_usage_error("--qp is given at most %d times", UROCE_CAPTURE_QPS);
	filter->qpns[filter->qp_count++] = cli_qp_number(value);
}

#define CLI_STRUCT struct recording
/* clang-format off */
static const struct cli_option options[] = {
	{CLI_INCLUDE(engine, monitor_options)},
	{CLI_INCLUDE_ROWS(network_options)},
	{"qp", "N", "only packets to and from that QP of the engine; up to 16 times",
	 CLI_CUSTOM(query.filter, take_qp)},
	{"snap", "N", "keep that many bytes of each frame; 128 holds the headers",
	 CLI_NUMBER(query.filter.snap, PCAPNG_LEAST_SNAP, UINT32_MAX)},
	{"count", "N", "end after that many frames", CLI_NUMBER(most, 1, INT64_MAX)},
	{"seconds", "S", "end after that long", CLI_SECONDS(seconds)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce capture [OPTION...] FILE\n",
	.description =
		"Records a running engine's packets as pcapng, until SIGINT. FILE is - for standard\n"
		"output. Frames that it cannot take in time are left out, and counted.\n",
	.options = options,
	.example = "uroce capture - | wireshark -k -i -\n",
};
/* clang-format on */

int
cmd_capture(int argc, char **argv)
{
	static char buffer[OUTPUT_BUFFER];
	struct recording recording = {
		.query = {.topic = UROCE_TOPIC_FRAMES, .filter.snap = UROCE_MAX_FRAME},
		.most = UINT64_MAX};
	char **operands = cli_parse(&syntax, argc, argv, &recording);
	const char *path = operands[0];
	uint64_t missed;
	int fd;

	if (path == NULL)
		cli_usage_error("the file is missing: give its name, or - for standard output");
	recording.query.filter.snap = UROCE_MIN(recording.query.filter.snap, UROCE_MAX_FRAME);
	cli_expect_end(operands + 1);
	if (strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
		cli_usage_error(
			"standard output is a terminal: pipe it to a reader, or name a file");
	/* First, so that a refusal leaves an old file as it was. */
	if (attach(&recording) != 0)
		return cli_failure("%s", uroce_last_error());
	/* It will hold payloads and keys. */
	fd = strcmp(path, "-") == 0
		     ? dup(STDOUT_FILENO)
		     : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0 || (recording.out = fdopen(fd, "w")) == NULL)
		return cli_failure("cannot write %s: %s", path, strerror(errno));
	setvbuf(recording.out, buffer, _IOFBF, sizeof(buffer));
	signal(SIGPIPE, SIG_IGN);
	plan_the_end(&recording);
	cli_note("recording");
	missed = record(&recording);
	if ((ferror(recording.out) | fclose(recording.out)) != 0 && errno != EPIPE)
		return cli_failure("cannot write %s: %s", path, strerror(errno));
	cli_note("%" PRIu64 " frames written, and %" PRIu64 " left out%s", recording.written,
		 missed, missed != 0 ? ": try --snap 128, or --qp" : "");
	return CLI_DONE;
}
