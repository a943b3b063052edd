/* SPDX-License-Identifier: BSD-3-Clause */

/* Descriptors, and a socket's start and end. */
#include <netinet/in.h>
#include <search.h>
#include <sys/eventfd.h>

#include "rs.h"

/*
 * How long the sent data may take to arrive. rclose() waits only briefly, and then leaves the rest
 * to a thread, which exit() waits for. A socket that has not been closed gets less time.
 */
#define BRIEFLY_MS 20
#define CLOSE_LINGER_MS 30000
#define EXIT_LINGER_MS 2000

static const struct rs_options defaults = {.send_size = 128 << 10,
					   .receive_size = 128 << 10,
					   .sq_size = 384,
					   .rq_size = 384,
					   .inline_size = 64,
					   .send_ms = -1,
					   .receive_ms = -1};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static void *table; /* a tsearch() tree of struct rs, by its first member */

/* Threads that wait for a closed socket's data to arrive. */
static _Atomic unsigned int lingering;

static int
by_fd(const void *left, const void *right)
{
	return *(const int *)left - *(const int *)right;
}

static void
lock_table(void)
{
	pthread_mutex_lock(&table_lock);
}

static void
unlock_table(void)
{
	pthread_mutex_unlock(&table_lock);
}

/* A child cannot use its parent's QPs. */
static void
forget_table(void)
{
	table = NULL;
	lingering = 0;
	unlock_table();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock_table, unlock_table, forget_table);
}

struct rs *
rs_create(struct rdma_cm_id *id, int family)
{
	struct rs *rs = calloc(1, sizeof(*rs));

	if (rs == NULL) {
		rdma_destroy_id(id);
		errno = ENOMEM;
		return NULL;
	}
	rs->fd = -1;
	rs->family = family;
	rs->refs = 1;
	rs->id = id;
	rs->options = defaults;
	pthread_mutex_init(&rs->lock, NULL);
	STAILQ_INIT(&rs->accepted);
	id->context = rs;
	return rs;
}

int
rs_publish(struct rs *rs)
{
	int fd = rs->fd = eventfd(0, EFD_CLOEXEC);
	bool is_added;

	lock_table();
	is_added = fd >= 0 && tsearch(rs, &table, by_fd) != NULL;
	unlock_table();
	if (!is_added)
		rs_put(rs);
	return is_added ? fd : -1;
}

static struct rs *
find(int fd, bool removes)
{
	struct rs **node, *rs;

	lock_table();
	node = tfind(&fd, &table, by_fd);
	rs = node != NULL ? *node : NULL;
	if (rs == NULL)
		errno = EBADF;
	else if (removes)
		tdelete(rs, &table, by_fd);
	else
		rs->refs++;
	unlock_table();
	return rs;
}

struct rs *
rs_get(int fd)
{
	return find(fd, false);
}

/* After this the thread of connect.c leaves the socket alone, so its QP can go before its id. */
static void
set_closed(struct rs *rs)
{
	pthread_mutex_lock(&rs->lock);
	rs->is_closed = true;
	rs_wake_waiters(rs);
	pthread_mutex_unlock(&rs->lock);
}

static void
destroy(struct rs *rs)
{
	rs_stream_close(rs);
	rdma_destroy_id(rs->id);
	if (rs->fd >= 0)
		close(rs->fd);
	pthread_mutex_destroy(&rs->lock);
	free(rs);
}

void
rs_put(struct rs *rs)
{
	int error = errno;
	struct rs *unaccepted;

	if (rs == NULL || --rs->refs != 0)
		return;
	set_closed(rs);
	while ((unaccepted = STAILQ_FIRST(&rs->accepted)) != NULL) {
		STAILQ_REMOVE_HEAD(&rs->accepted, accepted_link);
		set_closed(unaccepted);
		destroy(unaccepted);
	}
	destroy(rs);
	errno = error;
}

int
rsocket(int domain, int type, int protocol)
{
	UROCE_NO_CANCEL;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct rs *rs;

	if (domain != AF_INET && domain != AF_INET6)
		return rs_result(EAFNOSUPPORT);
	if ((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM ||
	    (protocol != 0 && protocol != IPPROTO_TCP))
		return rs_result(EOPNOTSUPP);
	if ((channel = rs_channel()) == NULL ||
	    rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0 ||
	    (rs = rs_create(id, domain)) == NULL)
		return -1;
	rs->is_nonblocking = type & SOCK_NONBLOCK;
	return rs_publish(rs);
}

static bool
has_delivered_all(struct rs *rs)
{
	return rs->peer_has_gone || (rs->stream.outstanding == 0 && !rs->stream.owes_end);
}

/* Returns whether all has arrived in that time. */
static bool
deliver(struct rs *rs, int timeout_ms)
{
	int error;

	while ((error = rs_wait(rs, has_delivered_all, timeout_ms)) == EINTR)
		;
	return error == 0;
}

static void
shut_down(struct rs *rs, int how)
{
	rs->stream.owes_end |= how != SHUT_RD || rs->writes_ended;
	rs->reads_ended |= how != SHUT_WR;
	rs->writes_ended |= how != SHUT_RD;
	rs_wake_waiters(rs);
	rs_progress(rs);
}

int
rshutdown(int socket, int how)
{
	RS_ENTER(socket);

	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return rs_result(EINVAL);
	if (rs->state != RS_CONNECTED && rs->state != RS_LISTENING)
		return rs_result(ENOTCONN);
	shut_down(rs, how);
	/* The end is owed only while the send queue is full. */
	if (rs->state == RS_CONNECTED && rs->stream.owes_end)
		deliver(rs, rs_timeout(rs, 0, CLOSE_LINGER_MS));
	return 0;
}

static void *
linger_and_put(void *arg)
{
	struct rs *rs = arg;

	pthread_mutex_lock(&rs->lock);
	deliver(rs, CLOSE_LINGER_MS);
	pthread_mutex_unlock(&rs->lock);
	set_closed(rs);
	rs_put(rs);
	lingering--;
	return NULL;
}

int
rclose(int socket)
{
	UROCE_NO_CANCEL;
	struct rs *rs = find(socket, true);
	bool lingers = false;

	if (rs == NULL)
		return -1;
	pthread_mutex_lock(&rs->lock);
	if (rs->state == RS_CONNECTED) {
		shut_down(rs, SHUT_RDWR);
		lingers = !deliver(rs, BRIEFLY_MS);
	}
	pthread_mutex_unlock(&rs->lock);
	lingering += lingers;
	if (!lingers) {
		set_closed(rs);
		rs_put(rs);
	} else if (rs_start_thread(linger_and_put, rs) != 0) {
		linger_and_put(rs);
	}
	return 0;
}

static void
linger(const void *node, VISIT visit, int depth)
{
	struct rs *rs = *(struct rs *const *)node;

	if ((visit != leaf && visit != postorder) || pthread_mutex_trylock(&rs->lock) != 0)
		return;
	if (rs->state == RS_CONNECTED) {
		shut_down(rs, SHUT_RDWR);
		deliver(rs, EXIT_LINGER_MS);
	}
	pthread_mutex_unlock(&rs->lock);
}

/* The kernel delivers what a TCP socket has accepted, even if the program exits without closing. */
__attribute__((destructor)) static void
linger_at_exit(void)
{
	UROCE_NO_CANCEL;

	if (pthread_mutex_trylock(&table_lock) == 0) {
		twalk(table, linger);
		unlock_table();
	}
	while (lingering != 0)
		usleep(1000);
}
