/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A hold is a connection that 'uroce run' keeps open while its program runs. It keeps the daemon
 * up, and may ask for loss and for a capture, which apply to every port. The connections that
 * the program makes name the hold's run, so the hold can tell whether they have had any traffic.
 */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "daemon/write_behind.h"
#include "loop/capture_file.h"
#include "monitor/monitor.h"

static void
call_each_lcore(struct uroce_daemon *daemon, uroce_call_fn *run, void *arg)
{
	for (unsigned int i = 0; i < daemon->lcore_count; i++)
		uroce_lcore_call(&daemon->lcores[i], run, arg);
}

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
	call_each_lcore(daemon, set_loss, &loss);
}

static void
set_capture(struct uroce_loop *loop, void *capture)
{
	uroce_loop_set_capture(loop, UROCE_CAPTURE_FILE, capture);
}

static int
start_capture(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_fds *fds = &client->fds;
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
	if (file == NULL ||
	    (daemon->capture = uroce_capture_file_open(
		     file, daemon->conf->network == UROCE_NETWORK_INFINIBAND)) == NULL)
		return errno;
	call_each_lcore(daemon, set_capture, daemon->capture);
	daemon->capturing = client;
	return 0;
}

int
uroce_hold_begin(struct uroce_client *client)
{
	bool captures = client->fds.count != 0, loses = client->handshake.loss > 0;
	int error;

	if ((captures || loses) && client->tenant->index != 0)
		return uroce_fail(
			EPERM, "%s",
			client->daemon->conf->lab_hosts != 0
				? "on a lab's host, use 'uroce lab impair' for loss, and "
				  "'uroce capture' for packets"
				: "--loss and --pcap apply to the whole port, so a tenant "
				  "cannot ask for them");
	if (captures && !client->user->quota.is_operator)
		return uroce_fail(EPERM, UROCE_NOT_AN_OPERATOR);
	if (loses && !client->user->quota.is_operator)
		return uroce_fail(EPERM, "--loss strikes every program's packets, so only root and "
					 "the daemon's own user may ask for it");
	error = captures ? start_capture(client) : 0;
	if (error == 0 && loses) {
		client->loss = client->handshake.loss;
		apply_loss(client->daemon);
	}
	return error;
}

static bool
is_in_run_of(const struct uroce_client *client, const struct uroce_client *hold)
{
	return hold->kind == UROCE_CLIENT_HOLD && client != hold && client->handshake.run != 0 &&
	       (client->tenant == hold->tenant || client->daemon->conf->lab_hosts != 0) &&
	       client->handshake.run == hold->handshake.nonce;
}

static void
look_at_qps(struct uroce_loop *loop, void *arg)
{
	struct uroce_client *client = arg;

	client->activity.had_traffic |= uroce_process_has_had_traffic(&client->process);
}

static void
add_activity(struct uroce_run_report *sum, struct uroce_client *client)
{
	const struct uroce_lane_page *page = client->lane != NULL ? client->lane->page : NULL;

	if (client->process.context != NULL)
		uroce_lcore_call(client->lcore, look_at_qps, client);
	else
		look_at_qps(NULL, client);
	sum->opened_device |= client->activity.opened_device;
	sum->had_traffic |=
		client->activity.had_traffic ||
		(page != NULL && (page->counters.tx_packets | page->counters.rx_packets));
}

static void
add_members(struct uroce_client *hold)
{
	struct uroce_client *member;

	LIST_FOREACH(member, &hold->daemon->clients, link)
		if (is_in_run_of(member, hold))
			add_activity(&hold->activity, member);
}

/* A run may be inside another. Each hold is newer than its parent, and so comes before it. */
static void
gather_activity(struct uroce_daemon *daemon, const struct uroce_client *last)
{
	struct uroce_client *hold;

	for (hold = LIST_FIRST(&daemon->clients); hold != LIST_NEXT(last, link);
	     hold = LIST_NEXT(hold, link))
		if (hold->kind == UROCE_CLIENT_HOLD)
			add_members(hold);
}

/*
 * A service that has dropped root cannot open our socket, so it sends one end of a socket pair
 * instead. It could keep that end and make it blocking, so only root's holds may do this.
 */
static void
join(struct uroce_client *hold, struct uroce_fds *fds)
{
	int type = 0;

	if (hold->process.uid == 0 && fds->count == 1 &&
	    getsockopt(fds->fd[0], SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0 &&
	    type == SOCK_SEQPACKET && fcntl(fds->fd[0], F_SETFL, O_NONBLOCK) == 0)
		uroce_client_accept(hold->tenant, fds->fd[--fds->count]);
}

bool
uroce_hold_serve(struct uroce_client *client)
{
	struct uroce_fds fds;
	uint32_t request;

	if (!uroce_message_receive(client->socket, &request, sizeof(request), &fds))
		return false;
	if (request == UROCE_HOLD_JOIN)
		join(client, &fds);
	uroce_background_close(&fds);
	if (request != UROCE_HOLD_REPORT)
		return request == UROCE_HOLD_JOIN;
	gather_activity(client->daemon, client);
	return uroce_message_send(client->socket, &client->activity, sizeof(client->activity),
				  NULL);
}

void
uroce_hold_end(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_client *hold;

	/* A program's hold and its contexts close together, and may be noticed in any order. */
	if (client->kind == UROCE_CLIENT_HOLD && client->handshake.run != 0)
		add_members(client);
	LIST_FOREACH(hold, &daemon->clients, link)
		if (is_in_run_of(client, hold))
			add_activity(&hold->activity, client);
	if (daemon->capturing == client) {
		call_each_lcore(daemon, set_capture, NULL);
		daemon->capturing = NULL;
		if (uroce_capture_file_close(daemon->capture) != 0)
			fprintf(stderr, "uroce serve: %s\n", uroce_last_error());
	}
	if (client->loss > 0) {
		client->loss = 0;
		apply_loss(daemon);
	}
}
