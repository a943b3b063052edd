/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A hold is a connection that 'uroce run' keeps open while its program runs. It keeps the daemon
 * up, and may ask for loss and for a capture, which apply to the whole port.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/daemon_pvt.h"
#include "daemon/write_behind.h"
#include "loop/capture_file.h"
#include "monitor/monitor.h"

static void
set_loss(struct uroce_loop *loop, void *loss)
{
	uroce_impairment_set_loss(loop, *(double *)loss);
}

/* The port has the highest loss that any hold asks for. */
static void
apply_loss(struct uroce_daemon *daemon)
{
	const struct uroce_client *client;
	double loss = 0;

	LIST_FOREACH(client, &daemon->clients, link)
		loss = UROCE_MAX(loss, client->loss);
	uroce_lcore_call(daemon->lcores, set_loss, &loss);
}

static void
swap_capture(struct uroce_loop *loop, void *arg)
{
	struct uroce_capture **capture = arg;

	*capture = uroce_loop_set_capture(loop, UROCE_CAPTURE_FILE, *capture);
}

static int
start_capture(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_fds *fds = &client->fds;
	struct uroce_capture *capture;
	struct stat status;
	FILE *file;

	if (daemon->capturing != NULL)
		return uroce_fail(
			EBUSY,
			"another program's --pcap already records all of this daemon's packets");
	if (fstat(fds->fd[0], &status) != 0 || !S_ISREG(status.st_mode) ||
	    ftruncate(fds->fd[0], 0) != 0)
		return uroce_fail(EINVAL, "--pcap needs a regular file that can be written");
	file = uroce_write_behind_open(fds->fd[0], fds->count > 1 ? fds->fd[1] : -1);
	fds->count = 0;
	if (file == NULL || (capture = uroce_capture_file_open(file)) == NULL)
		return errno;
	uroce_lcore_call(daemon->lcores, swap_capture, (void *)&capture);
	daemon->capturing = client;
	return 0;
}

int
uroce_hold_begin(struct uroce_client *client)
{
	bool captures = client->fds.count != 0, loses = client->handshake.loss > 0;
	int error;

	if (captures && !client->user->quota.is_operator)
		return uroce_fail(EPERM, UROCE_NOT_AN_OPERATOR);
	if (loses && !client->user->quota.is_operator)
		return uroce_fail(EPERM, "--loss strikes every program's packets, so only root and "
					 "the daemon's own user may ask for it");
	if ((captures || loses) && client->daemon->engine->lcore_count > 1)
		return uroce_fail(EOPNOTSUPP, "--loss and --pcap need a daemon on one lcore");
	error = captures ? start_capture(client) : 0;
	if (error == 0 && loses) {
		client->loss = client->handshake.loss;
		apply_loss(client->daemon);
	}
	return error;
}

void
uroce_hold_end(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_capture *capture = NULL;

	if (daemon->capturing == client) {
		uroce_lcore_call(daemon->lcores, swap_capture, (void *)&capture);
		daemon->capturing = NULL;
		if (uroce_capture_file_close(capture) != 0)
			fprintf(stderr, "uroce serve: %s\n", uroce_last_error());
	}
	if (client->loss > 0) {
		client->loss = 0;
		apply_loss(daemon);
	}
}
