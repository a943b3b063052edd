/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Connecting and accepting. One thread takes the connection manager's events for all sockets, so
 * that a connection is made while both programs do something else, as TCP's is.
 */
#include <signal.h>

#include "rs.h"

#define RESOLVE_MS 3000
#define RETRIES 7
/* While there is no daemon. */
#define NAP_US 100000

static pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
static struct rdma_event_channel *the_channel;

static int
offer(struct rs *rs, int (*send)(struct rdma_cm_id *id, struct rdma_conn_param *param))
{
	struct rs_conn_data ours;
	struct rdma_conn_param param = {.private_data = &ours,
					.private_data_len = sizeof(ours),
					.flow_control = 1,
					.retry_count = RETRIES,
					.rnr_retry_count = RETRIES};
	int error = rs_stream_open(rs, &ours);

	return error != 0 || send(rs->id, &param) == 0 ? error : errno;
}

static int
meet(struct rs *rs, const struct rdma_cm_event *event)
{
	int error = rs_stream_meet(rs, event->param.conn.private_data,
				   event->param.conn.private_data_len);

	if (error == 0)
		rs->state = RS_CONNECTED;
	return error;
}

/* Destroying the new id rejects its request. */
static void
on_request(struct rs *listener, const struct rdma_cm_event *event)
{
	struct rs *rs = rs_create(event->id, listener->family);

	if (rs == NULL)
		return;
	rs->options = listener->options;
	if (listener->is_closed || listener->reads_ended || listener->room == 0 ||
	    meet(rs, event) != 0 || offer(rs, rdma_accept) != 0) {
		rs_put(rs);
		return;
	}
	listener->room--;
	STAILQ_INSERT_TAIL(&listener->accepted, rs, accepted_link);
}

static int
error_of(const struct rdma_cm_event *event)
{
	return event->status < 0 ? -event->status : ECONNREFUSED;
}

static void
go_on_connecting(struct rs *rs, const struct rdma_cm_event *event)
{
	int error;

	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		error = rdma_resolve_route(rs->id, RESOLVE_MS) == 0 ? 0 : errno;
	else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		error = offer(rs, rdma_connect);
	else if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		error = meet(rs, event);
	else
		error = error_of(event);
	if (error != 0) {
		rs->state = RS_FAILED;
		rs->error = error;
	}
}

static void
on_event(struct rs *rs, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		on_request(rs, event);
	} else if (rs->is_closed) {
		return;
	} else if (rs->state == RS_CONNECTING) {
		go_on_connecting(rs, event);
	} else if (rs->state == RS_CONNECTED && event->event != RDMA_CM_EVENT_ESTABLISHED) {
		rs_progress(rs);
		rs_break(rs, event->event == RDMA_CM_EVENT_DISCONNECTED ? 0 : ECONNRESET);
	}
	rs_wake_waiters(rs);
}

/*
 * A socket is not freed before its id, nor that before its events are acknowledged. But
 * DEVICE_REMOVAL holds no id, so it is not acted on: polling the socket's CQ then fails.
 */
static void *
take_events(void *channel)
{
	for (;;) {
		struct rdma_cm_event *event;
		struct rs *rs;

		if (rdma_get_cm_event(channel, &event) != 0) {
			usleep(NAP_US);
			continue;
		}
		if (event->event != RDMA_CM_EVENT_DEVICE_REMOVAL) {
			rs = (event->listen_id != NULL ? event->listen_id : event->id)->context;
			pthread_mutex_lock(&rs->lock);
			on_event(rs, event);
			pthread_mutex_unlock(&rs->lock);
		}
		rdma_ack_cm_event(event);
	}
	return NULL;
}

int
rs_start_thread(void *(*run)(void *arg), void *arg)
{
	sigset_t all, before;
	pthread_t thread;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error == 0) {
		pthread_setname_np(thread, "uroce-rsocket");
		pthread_detach(thread);
	}
	return error;
}

static struct rdma_event_channel *
open_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	int error;

	if (channel != NULL && (error = rs_start_thread(take_events, channel)) != 0) {
		rdma_destroy_event_channel(channel);
		errno = error;
		return NULL;
	}
	return channel;
}

struct rdma_event_channel *
rs_channel(void)
{
	struct rdma_event_channel *channel;

	pthread_mutex_lock(&channel_lock);
	if (the_channel == NULL)
		the_channel = open_channel();
	channel = the_channel;
	pthread_mutex_unlock(&channel_lock);
	return channel;
}

/* A child has no such thread, and starts its own. */
static void
forget_channel(void)
{
	pthread_mutex_init(&channel_lock, NULL);
	the_channel = NULL;
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_channel);
}

int
rbind(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	RS_ENTER(socket);

	return rdma_bind_addr(rs->id, (struct sockaddr *)addr);
}

int
rlisten(int socket, int backlog)
{
	RS_ENTER(socket);

	if (rs->state == RS_LISTENING)
		return 0;
	if (rdma_listen(rs->id, SOMAXCONN) != 0)
		return -1;
	/* A request that finds no room is refused, where TCP's would wait. So there is plenty. */
	rs->room = UROCE_MAX(backlog, SOMAXCONN);
	rs->state = RS_LISTENING;
	return 0;
}

int
raccept(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct rs *accepted;
	int error;
	RS_ENTER(socket);

	error = rs->state == RS_LISTENING
			? rs_wait(rs, rs_is_readable, rs_timeout(rs, 0, rs->options.receive_ms))
			: EINVAL;
	if (error != 0 || rs->reads_ended)
		return rs_result(error != 0 ? error : EINVAL);
	accepted = STAILQ_FIRST(&rs->accepted);
	STAILQ_REMOVE_HEAD(&rs->accepted, accepted_link);
	rs->room++;
	rs_copy_address(addr, addrlen, rdma_get_peer_addr(accepted->id));
	return rs_publish(accepted);
}

static bool
has_outcome(struct rs *rs)
{
	return rs->state != RS_CONNECTING;
}

int
rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	bool starts;
	int error;
	RS_ENTER(socket);

	starts = rs->state == RS_NEW;
	if (rs->state == RS_CONNECTED || rs->state == RS_LISTENING)
		return rs_result(EISCONN);
	if (starts && rdma_resolve_addr(rs->id, NULL, (struct sockaddr *)addr, RESOLVE_MS) != 0)
		return -1;
	if (starts)
		rs->state = RS_CONNECTING;
	error = rs_wait(rs, has_outcome, rs_timeout(rs, 0, rs->options.send_ms));
	if (error == EAGAIN)
		error = starts ? EINPROGRESS : EALREADY;
	if (error == 0 && rs->state == RS_FAILED)
		error = rs->error != 0 ? rs->error : ECONNABORTED;
	return rs_result(error);
}
