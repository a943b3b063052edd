/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * All waiting. A thread first polls for a moment. It then arms the sockets' CQs, and sleeps on
 * their channels and on an eventfd of its own. Whoever changes a socket, or takes the event of its
 * CQ, wakes the threads that wait for it.
 */
#include <signal.h>
#include <sys/eventfd.h>

#include "rs.h"
#include "verbs/clock.h"

#define POLL_FIRST_NS (50 * UROCE_US)
#define ALWAYS_REPORTED (POLLERR | POLLHUP)

/* One socket, or one ordinary descriptor, in a wait. */
struct watch {
	struct rs *rs;			 /* NULL for an ordinary descriptor */
	bool (*is_ready)(struct rs *rs); /* NULL to go by `wanted` */
	struct pollfd *wanted;
	struct rs_waiter waiter;
};

void
rs_wake_waiters(const struct rs *rs)
{
	const struct rs_waiter *waiter;

	LIST_FOREACH(waiter, &rs->waiters, link)
		eventfd_write(waiter->wake, 1);
}

bool
rs_is_readable(struct rs *rs)
{
	return !STAILQ_EMPTY(&rs->accepted) || rs->stream.readable != 0 || rs->reads_ended ||
	       rs->state == RS_FAILED;
}

bool
rs_is_writable(struct rs *rs)
{
	return rs->state == RS_FAILED ||
	       (rs->state == RS_CONNECTED &&
		(rs->writes_ended || rs->peer_has_gone || rs_send_room(rs, false) != 0));
}

static short
events_of(struct rs *rs)
{
	/* Programs take POLLHUP for a failure, so what has arrived is read first. */
	bool has_hung_up = rs->state == RS_FAILED ||
			   (rs->stream.readable == 0 &&
			    (rs->peer_has_gone || (rs->reads_ended && rs->writes_ended)));

	return (short)((rs_is_readable(rs) ? POLLIN | POLLRDNORM : 0) |
		       (rs_is_writable(rs) ? POLLOUT | POLLWRNORM : 0) |
		       (rs->reads_ended ? POLLRDHUP : 0) | (rs->error != 0 ? POLLERR : 0) |
		       (has_hung_up ? POLLHUP : 0));
}

static bool
look_at(const struct watch *watch)
{
	struct rs *rs = watch->rs;

	rs_progress(rs);
	if (watch->is_ready != NULL)
		return rs->is_closed || watch->is_ready(rs);
	watch->wanted->revents =
		(short)(rs->is_closed ? POLLNVAL
				      : events_of(rs) & (watch->wanted->events | ALWAYS_REPORTED));
	return watch->wanted->revents != 0;
}

/* Returns the descriptor on which the CQ's event will come; or -1. */
static int
arm(struct rs *rs)
{
	struct rs_stream *stream = &rs->stream;
	struct ibv_cq *cq;

	if (rs->state != RS_CONNECTED || rs->peer_has_gone)
		return -1;
	while (ibv_get_cq_event(stream->channel, &cq, &(void *){NULL}) == 0) {
		ibv_ack_cq_events(cq, 1);
		rs_wake_waiters(rs);
	}
	ibv_req_notify_cq(stream->cq, false);
	return stream->channel->fd;
}

/*
 * Looks at everything once, and returns how many are ready; or -1. If none is, and `wake` is an
 * eventfd, it sleeps for up to `timeout_ms`. `fds` has room for one more than the watches.
 */
static int
look_or_sleep(struct watch *watches, struct pollfd *fds, size_t count, int wake, int timeout_ms)
{
	bool has_others = false;
	int ready = 0, result = 0;

	for (size_t i = 0; i < count; i++) {
		struct rs *rs = watches[i].rs;

		has_others |= rs == NULL;
		fds[i] = rs == NULL ? *watches[i].wanted : (struct pollfd){-1, POLLIN};
		if (rs == NULL)
			continue;
		pthread_mutex_lock(&rs->lock);
		if (wake >= 0)
			fds[i].fd = arm(rs);
		ready += look_at(&watches[i]);
		watches[i].waiter.wake = wake;
		if (wake >= 0)
			LIST_INSERT_HEAD(&rs->waiters, &watches[i].waiter, link);
		pthread_mutex_unlock(&rs->lock);
	}
	fds[count] = (struct pollfd){wake, POLLIN};
	if (has_others || (wake >= 0 && ready == 0))
		result = poll(fds, count + 1, wake >= 0 && ready == 0 ? timeout_ms : 0);
	for (size_t i = 0; i < count; i++) {
		if (watches[i].rs == NULL) {
			ready += (watches[i].wanted->revents = fds[i].revents) != 0;
		} else if (wake >= 0) {
			pthread_mutex_lock(&watches[i].rs->lock);
			LIST_REMOVE(&watches[i].waiter, link);
			pthread_mutex_unlock(&watches[i].rs->lock);
		}
	}
	if (fds[count].revents != 0)
		eventfd_read(wake, &(eventfd_t){0});
	return result < 0 && ready == 0 ? -1 : ready;
}

/* As poll(). */
static int
wait_for_any(struct watch *watches, struct pollfd *fds, size_t count, int timeout_ms)
{
	uint64_t start_ns = uroce_monotonic_ns(), waited_ns = 0;
	int ready, wake = -1, left_ms = timeout_ms, error;

	while ((ready = look_or_sleep(watches, fds, count, wake, left_ms)) == 0 && left_ms != 0) {
		waited_ns = uroce_monotonic_ns() - start_ns;
		if (timeout_ms > 0)
			left_ms = timeout_ms -
				  (int)UROCE_MIN(waited_ns / UROCE_MS, (uint64_t)timeout_ms);
		if (wake < 0 && waited_ns > POLL_FIRST_NS &&
		    (wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
			return -1;
	}
	error = errno;
	if (wake >= 0)
		close(wake);
	errno = error;
	return ready;
}

/* poll() does not say which signal has ended it, so every handler must ask for a restart. */
static bool
signals_restart(void)
{
	struct sigaction action;

	for (int number = 1; number < NSIG; number++)
		if (number != SIGSEGV && number != SIGBUS &&
		    sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
		    action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART))
			return false;
	return true;
}

int
rs_wait(struct rs *rs, bool (*is_ready)(struct rs *rs), int timeout_ms)
{
	struct watch watch = {rs, is_ready};
	struct pollfd fds[2];

	/* Another thread may have used up what was ready, before this one has the lock again. */
	while (!is_ready(rs) && !look_at(&watch)) {
		int ready, error;

		if (timeout_ms == 0)
			return EAGAIN;
		pthread_mutex_unlock(&rs->lock);
		ready = wait_for_any(&watch, fds, 1, timeout_ms);
		error = ready == 0 ? EAGAIN : errno;
		pthread_mutex_lock(&rs->lock);
		if (ready <= 0 && !(error == EINTR && timeout_ms < 0 && signals_restart()))
			return error;
	}
	return rs->is_closed ? EBADF : 0;
}

static bool
has_rsocket(const struct pollfd *fds, nfds_t nfds)
{
	struct rs *rs = NULL;

	for (nfds_t i = 0; rs == NULL && i < nfds; i++)
		rs = rs_get(fds[i].fd);
	rs_put(rs);
	return rs != NULL;
}

static int
poll_with_rsockets(struct pollfd *fds, nfds_t nfds, int timeout)
{
	UROCE_NO_CANCEL;
	struct watch *watches = calloc(nfds, sizeof(*watches));
	struct pollfd *real = calloc(nfds + 1, sizeof(*real));
	int ready = -1;

	if (watches != NULL && real != NULL) {
		for (nfds_t i = 0; i < nfds; i++)
			watches[i] = (struct watch){rs_get(fds[i].fd), NULL, &fds[i]};
		ready = wait_for_any(watches, real, nfds, UROCE_MAX(timeout, -1));
		for (nfds_t i = 0; i < nfds; i++)
			rs_put(watches[i].rs);
	}
	free(watches);
	free(real);
	return ready;
}

/* rping and others wait for ordinary descriptors with this, and cancel the thread that does. */
int
rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return has_rsocket(fds, nfds) ? poll_with_rsockets(fds, nfds, timeout)
				      : poll(fds, nfds, timeout);
}

static bool
is_set(int fd, const fd_set *set)
{
	return set != NULL && FD_ISSET(fd, set);
}

/* Leaves the descriptor in the set only if it has one of the events, and returns whether it is. */
static bool
keep_if(const struct pollfd *found, int events, fd_set *set)
{
	if (is_set(found->fd, set) && !(found->revents & events))
		FD_CLR(found->fd, set);
	return is_set(found->fd, set);
}

int
rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
	struct pollfd fds[FD_SETSIZE];
	int64_t ms =
		timeout != NULL ? timeout->tv_sec * 1000 + (timeout->tv_usec + 999) / 1000 : -1;
	int count = 0, ready = 0;

	for (int fd = 0; fd < UROCE_MIN(nfds, FD_SETSIZE); fd++) {
		fds[count] = (struct pollfd){fd, (short)((is_set(fd, readfds) ? POLLIN : 0) |
							 (is_set(fd, writefds) ? POLLOUT : 0) |
							 (is_set(fd, exceptfds) ? POLLPRI : 0))};
		count += fds[count].events != 0;
	}
	if (rpoll(fds, count, (int)UROCE_MIN(ms, INT32_MAX)) < 0)
		return -1;
	for (int i = 0; i < count; i++) {
		if (fds[i].revents & POLLNVAL)
			return rs_result(EBADF);
		ready += keep_if(&fds[i], POLLIN | ALWAYS_REPORTED, readfds) +
			 keep_if(&fds[i], POLLOUT | POLLERR, writefds) +
			 keep_if(&fds[i], POLLPRI, exceptfds);
	}
	return ready;
}
