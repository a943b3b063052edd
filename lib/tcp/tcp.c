/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Passes over a lane's sockets. Their events are edge-triggered, so an id stays in a queue for as
 * long as it has work, and an idle connection costs a pass nothing.
 */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tcp/tcp_pvt.h"
#include "verbs/cancel.h"

#define IDS_AT_ONCE 64
/*
 * With one connection, reading its socket at once saves a system call on each message. The other
 * sockets are then asked about only this often.
 */
#define POLL_EVERY_NS (50 * UROCE_US)
/* Posting a receive rings no doorbell, so a sleeping lane must look for it. */
#define RECEIVE_LOOK_NS UROCE_MS
#define CHECK_HOSTS_NS (2 * UROCE_SECOND)
/* Connections that have sent no request yet may take this part of the process's descriptors. */
#define STRANGERS_DIVISOR 4
#define MAX_STRANGERS 4096

static int
read_options(struct uroce_tcp *tcp)
{
	const char *text = secure_getenv("UROCE_IWARP");
	char *rest, *words = strdupa(text != NULL ? text : "");

	for (const char *word = strtok_r(words, ", ", &rest); word != NULL;
	     word = strtok_r(NULL, ", ", &rest)) {
		if (strcasecmp(word, "mpa1") == 0)
			tcp->options.mpa1 = true;
		else if (strcasecmp(word, "markers") == 0)
			tcp->options.markers = true;
		else if (strcasecmp(word, "rfc7306") == 0)
			tcp->options.rfc7306 = true;
		else
			return uroce_fail(EINVAL,
					  "UROCE_IWARP takes mpa1, markers and rfc7306, not '%s'",
					  word);
	}
	return 0;
}

static int
open_descriptors(struct uroce_tcp *tcp)
{
	int fd = epoll_create1(EPOLL_CLOEXEC);

	if (fd < 0)
		return uroce_tcp_fail_descriptor("an epoll set");
	tcp->epoll = uroce_descriptor_adopt(fd);
	if ((fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return uroce_tcp_fail_descriptor("an eventfd");
	tcp->wake = uroce_descriptor_adopt(fd);
	return 0;
}

struct uroce_tcp *
uroce_tcp_open(struct uroce_lane *lane)
{
	struct uroce_tcp *tcp = calloc(1, sizeof(*tcp));
	struct rlimit descriptors;
	int error;

	if (tcp == NULL)
		return uroce_fail_null(ENOMEM, "no memory for an engine");
	tcp->lane = lane;
	tcp->epoll.fd = tcp->wake.fd = -1;
	for (enum tcp_queue queue = 0; queue < TCP_QUEUES; queue++)
		TAILQ_INIT(&tcp->queues[queue].ids);
	getrlimit(RLIMIT_NOFILE, &descriptors);
	tcp->max_strangers = UROCE_MIN(descriptors.rlim_cur / STRANGERS_DIVISOR, MAX_STRANGERS);
	if ((error = read_options(tcp)) != 0 || (error = open_descriptors(tcp)) != 0) {
		uroce_tcp_close(tcp);
		errno = error;
		return NULL;
	}
	lane->qp_ops = &uroce_iwarp_qp_ops;
	return tcp;
}

void
uroce_tcp_abandon(struct uroce_tcp *tcp)
{
	struct tcp_id *id;

	UROCE_TABLE_FOREACH(id, &tcp->ids)
		uroce_descriptor_close(&id->socket);
}

void
uroce_tcp_close(struct uroce_tcp *tcp)
{
	struct tcp_id *id;

	UROCE_TABLE_FOREACH(id, &tcp->ids)
		uroce_tcp_id_close(id);
	uroce_table_free(&tcp->ids);
	while (tcp->free_buffers != NULL)
		free(uroce_tcp_get_buffer(tcp));
	uroce_descriptor_close(&tcp->epoll);
	uroce_descriptor_close(&tcp->wake);
	free(tcp);
}

/* A child of fork() may still hold a socket that we have closed, so an event may have no id. */
static void
take_events(struct uroce_tcp *tcp)
{
	struct epoll_event events[IDS_AT_ONCE];
	int count = epoll_wait(tcp->epoll.fd, events, IDS_AT_ONCE, 0);

	for (int i = 0; i < count; i++) {
		struct tcp_id *id = uroce_table_find(&tcp->ids, events[i].data.u32);

		if (id == NULL || id->state == TCP_ENDED)
			continue;
		id->has_hung_up |= (events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
		if (id->state != TCP_CONNECTED || (events[i].events & ~EPOLLOUT))
			tcp_enqueue(id, TCP_READABLE);
		if (id->state == TCP_CONNECTED && id->is_blocked && (events[i].events & EPOLLOUT))
			tcp_enqueue(id, TCP_HAS_OUTPUT);
	}
}

static void
find_readable(struct uroce_tcp *tcp, uint64_t now_ns)
{
	struct tcp_id *id, *stream = tcp_first(tcp, TCP_STREAMS);

	if (tcp->queues[TCP_STREAMS].count == 1 && now_ns - tcp->polled_ns < POLL_EVERY_NS) {
		tcp_enqueue(stream, TCP_READABLE);
	} else {
		tcp->polled_ns = now_ns;
		take_events(tcp);
	}
	TAILQ_FOREACH(id, &tcp->queues[TCP_AWAITS_RECEIVE].ids, links[TCP_AWAITS_RECEIVE])
		if (uroce_ring_has_entry(&id->qp->rq->ring))
			tcp_enqueue(id, TCP_READABLE);
}

static bool
serve_readable(struct tcp_id *id)
{
	if (uroce_likely(id->state == TCP_CONNECTED))
		return uroce_tcp_receive(id);
	if (id->state == TCP_ENDING)
		uroce_tcp_advance_ending(id);
	else
		uroce_tcp_advance_handshake(id);
	return true;
}

/* Gives a turn to each id that is in the queue now. One that has more to do joins it again. */
static unsigned int
serve_queue(struct uroce_tcp *tcp, enum tcp_queue queue, bool (*serve)(struct tcp_id *id))
{
	unsigned int work = 0;
	struct tcp_id *id;

	for (uint32_t left = UROCE_MIN(tcp->queues[queue].count, IDS_AT_ONCE);
	     left > 0 && (id = tcp_first(tcp, queue)) != NULL; left--) {
		tcp_dequeue(id, queue);
		work += serve(id);
	}
	work += !STAILQ_EMPTY(&tcp->lane->core.unpublished);
	uroce_cq_publish_all(&tcp->lane->core);
	return work;
}

static unsigned int
fire_timers(struct uroce_tcp *tcp)
{
	struct uroce_core_lane *lane = &tcp->lane->core;
	struct uroce_timer *timer;
	unsigned int fired = 0;

	for (; fired < IDS_AT_ONCE && !uroce_wheel_skip(&tcp->wheel, lane->now_ns) &&
	       (timer = uroce_wheel_expire(&tcp->wheel, lane->now_ns)) != NULL;
	     fired++) {
		struct tcp_id *id = UROCE_CONTAINER_OF(timer, struct tcp_id, timer);

		if (id->state == TCP_CONNECTED)
			uroce_tcp_expire_stream(id);
		else if (id->state == TCP_ENDING)
			uroce_tcp_expire_ending(id);
		else
			uroce_tcp_expire_handshake(id);
	}
	return fired + (LIST_EMPTY(&lane->moderated) ? 0 : uroce_cq_expire_moderation(lane));
}

/* TCP's keepalive finds a dead host only while it has nothing to send. */
static uroce_cold void
check_hosts(struct uroce_tcp *tcp, uint64_t now_ns)
{
	struct tcp_id *id;

	tcp->checked_ns = now_ns;
	for (uint32_t left = tcp->queues[TCP_UNACKNOWLEDGED].count;
	     left > 0 && (id = tcp_first(tcp, TCP_UNACKNOWLEDGED)) != NULL; left--) {
		tcp_dequeue(id, TCP_UNACKNOWLEDGED);
		if (uroce_tcp_unacknowledged(id) == 0)
			continue;
		tcp_enqueue(id, TCP_UNACKNOWLEDGED);
		if (id->state == TCP_CONNECTED && uroce_tcp_host_is_silent(id))
			uroce_iwarp_stream_ended(id->qp, ETIMEDOUT);
	}
}

static unsigned int
take_doorbells(struct uroce_tcp *tcp, uint64_t now_ns)
{
	struct uroce_context *context;
	unsigned int work = 0;

	tcp->lane->core.now_ns = now_ns;
	LIST_FOREACH(context, &tcp->lane->contexts, link)
		work += uroce_context_poll_doorbells(context);
	return work;
}

unsigned int
uroce_tcp_send(struct uroce_tcp *tcp, uint64_t now_ns)
{
	UROCE_NO_CANCEL;
	unsigned int work = take_doorbells(tcp, now_ns);

	return work + serve_queue(tcp, TCP_HAS_OUTPUT, uroce_tcp_transmit);
}

unsigned int
uroce_tcp_pass(struct uroce_tcp *tcp, uint64_t now_ns)
{
	UROCE_NO_CANCEL;
	unsigned int work = take_doorbells(tcp, now_ns);

	find_readable(tcp, now_ns);
	work += serve_queue(tcp, TCP_READABLE, serve_readable);
	work += fire_timers(tcp);
	if (uroce_unlikely(now_ns - tcp->checked_ns >= CHECK_HOSTS_NS))
		check_hosts(tcp, now_ns);
	return work + serve_queue(tcp, TCP_HAS_OUTPUT, uroce_tcp_transmit);
}

uint64_t
uroce_tcp_deadline(const struct uroce_tcp *tcp)
{
	const struct uroce_core_lane *lane = &tcp->lane->core;
	uint64_t timer_ns = uroce_wheel_deadline(&tcp->wheel);
	uint64_t due_ns = uroce_cq_moderation_deadline(lane);

	if (tcp->queues[TCP_READABLE].count + tcp->queues[TCP_HAS_OUTPUT].count != 0)
		return 0;
	if (tcp->queues[TCP_AWAITS_RECEIVE].count != 0)
		due_ns = UROCE_MIN(due_ns, lane->now_ns + RECEIVE_LOOK_NS);
	if (tcp->queues[TCP_UNACKNOWLEDGED].count != 0)
		due_ns = UROCE_MIN(due_ns, tcp->checked_ns + CHECK_HOSTS_NS);
	return UROCE_MIN(due_ns, timer_ns);
}

bool
uroce_tcp_is_closing(const struct uroce_tcp *tcp)
{
	return tcp->ending_count != 0;
}

void
uroce_tcp_note_owed(struct uroce_tcp *tcp)
{
	struct tcp_id *id;

	UROCE_TABLE_FOREACH(id, &tcp->ids)
		id->owed = id->sent;
}

uint64_t
uroce_tcp_owed(const struct uroce_tcp *tcp)
{
	const struct tcp_id *id;
	uint64_t total = 0;

	TAILQ_FOREACH(id, &tcp->queues[TCP_UNACKNOWLEDGED].ids, links[TCP_UNACKNOWLEDGED]) {
		uint64_t later = id->sent - id->owed, lacking = uroce_tcp_unacknowledged(id);

		total += lacking - UROCE_MIN(lacking, later);
	}
	return total;
}

void
uroce_tcp_wait(const struct uroce_tcp *tcp, uint64_t until_ns, uint64_t now_ns)
{
	struct pollfd fds[] = {{tcp->epoll.fd, POLLIN, 0}, {tcp->wake.fd, POLLIN, 0}};
	uint64_t wait_ns = until_ns - UROCE_MIN(now_ns, until_ns);

	ppoll(fds, UROCE_DIM(fds),
	      &(struct timespec){(time_t)(wait_ns / UROCE_SECOND), (long)(wait_ns % UROCE_SECOND)},
	      NULL);
	if (fds[1].revents != 0 && uroce_descriptor_is_ours(&tcp->wake))
		eventfd_read(tcp->wake.fd, &(eventfd_t){0});
}

void
uroce_tcp_wake(const struct uroce_tcp *tcp)
{
	UROCE_NO_CANCEL;

	if (uroce_descriptor_is_ours(&tcp->wake))
		eventfd_write(tcp->wake.fd, 1);
}
