/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PURGE_LIMIT 256
#define PIPE_LIMIT (1 << 20) /* what Linux allows an ordinary user */

struct pipe_sink {
	struct uroce_event_sink sink;
	int fd;
};

static bool
sink_post(struct uroce_event_sink *sink, const struct uroce_event *event)
{
	int fd = ((struct pipe_sink *)sink)->fd;

	if (write(fd, event, sizeof(*event)) > 0)
		return true;
	return fcntl(fd, F_SETPIPE_SZ, PIPE_LIMIT) > 0 && write(fd, event, sizeof(*event)) > 0;
}

/*
 * A program that polls the descriptor and then reads it must not find only dead events, and block.
 * Such a program keeps its queue short; a long one is left alone, and its reader skips the dead.
 */
static void
sink_purge(struct uroce_event_sink *sink, uint32_t cookie, struct uroce_event_sink *heir)
{
	int fd = ((struct pipe_sink *)sink)->fd, waiting = 0, reader;
	struct uroce_event events[PURGE_LIMIT];
	char path[32];
	ssize_t len;

	if (ioctl(fd, FIONREAD, &waiting) != 0 || waiting == 0 ||
	    (heir == NULL && waiting > (int)sizeof(events)))
		return;
	/* A reading end of our own, since the program chooses whether its end blocks. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (reader < 0)
		return;
	for (; waiting > 0 &&
	       (len = read(reader, events, UROCE_MIN(sizeof(events), (size_t)waiting))) > 0;
	     waiting -= len)
		for (ssize_t i = 0; i < len / (ssize_t)sizeof(*events); i++)
			if (events[i].cookie != cookie || heir != NULL)
				sink_post(events[i].cookie != cookie ? sink : heir, &events[i]);
	close(reader);
}

struct uroce_event_sink *
uroce_pipe_sink_open(struct uroce_host *host, int32_t *fd)
{
	struct pipe_sink *sink = malloc(sizeof(*sink));
	int ends[2];

	if (sink == NULL || pipe2(ends, O_CLOEXEC) != 0) {
		free(sink);
		return uroce_fail_null(errno, "cannot make a pipe for events: %s", strerror(errno));
	}
	fcntl(ends[1], F_SETFL, O_NONBLOCK);
	*sink = (struct pipe_sink){{sink_post, sink_purge}, ends[1]};
	*fd = ends[0];
	return &sink->sink;
}

void
uroce_pipe_sink_close(struct uroce_host *host, struct uroce_event_sink *sink)
{
	close(((struct pipe_sink *)sink)->fd);
	free(sink);
}
