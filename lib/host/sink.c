/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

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
	*sink = (struct pipe_sink){{sink_post}, ends[1]};
	*fd = ends[0];
	return &sink->sink;
}

void
uroce_pipe_sink_close(struct uroce_host *host, struct uroce_event_sink *sink)
{
	close(((struct pipe_sink *)sink)->fd);
	free(sink);
}
