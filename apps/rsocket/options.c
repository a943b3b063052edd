/* SPDX-License-Identifier: BSD-3-Clause */

/* A socket's options, flags and names. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>

#include "rs.h"

#define MEMBER(name) offsetof(struct rs_options, name)
#define LARGEST_BUFFER (256 << 20)

/*
 * Those that are an int. A size is fixed once the socket connects, and is kept within its bounds.
 */
static const struct option {
	int level, name;
	size_t member;
	uint32_t least, most; /* of a size; otherwise 0 */
	uint32_t factor;      /* Linux doubles a buffer's size */
} options[] = {
	{SOL_SOCKET, SO_SNDBUF, MEMBER(send_size), 4096, LARGEST_BUFFER, 2},
	{SOL_SOCKET, SO_RCVBUF, MEMBER(receive_size), 4096, LARGEST_BUFFER, 2},
	{SOL_RDMA, RDMA_SQSIZE, MEMBER(sq_size), 16, 4000, 1},
	{SOL_RDMA, RDMA_RQSIZE, MEMBER(rq_size), 16, 4000, 1},
	{SOL_RDMA, RDMA_INLINE, MEMBER(inline_size), 0, 256, 1},
	{SOL_RDMA, RDMA_IOMAPSIZE, MEMBER(iomap_size), 0, RS_MAX_IOMAPS, 1},
	{SOL_SOCKET, SO_REUSEADDR, MEMBER(reuses_address)},
	{IPPROTO_IPV6, IPV6_V6ONLY, MEMBER(is_ipv6_only)},
	/* Nothing is ever delayed, and the connection manager tells of a peer that has ended. */
	{IPPROTO_TCP, TCP_NODELAY, MEMBER(has_no_delay)},
	{SOL_SOCKET, SO_KEEPALIVE, MEMBER(keeps_alive)},
};

static const struct option *
find_option(int level, int name)
{
	for (size_t i = 0; i < UROCE_DIM(options); i++)
		if (options[i].level == level && options[i].name == name)
			return &options[i];
	return NULL;
}

static int *
timeout_of(struct rs *rs, int level, int name)
{
	if (level != SOL_SOCKET || (name != SO_RCVTIMEO && name != SO_SNDTIMEO))
		return NULL;
	return name == SO_RCVTIMEO ? &rs->options.receive_ms : &rs->options.send_ms;
}

/* These tune what only TCP has. Programs set them, and give up if that fails. */
static bool
is_ignored(int level, int name)
{
	if (level == IPPROTO_TCP)
		return name == TCP_MAXSEG || (name >= TCP_KEEPIDLE && name <= TCP_KEEPCNT);
	return level == SOL_SOCKET && (name == SO_LINGER || name == SO_OOBINLINE);
}

static int
set_number(struct rs *rs, const struct option *option, int value)
{
	uint32_t size = UROCE_MIN((uint64_t)UROCE_MAX(value, 0) * option->factor, option->most);
	bool is_for_id =
		option->member == MEMBER(reuses_address) || option->member == MEMBER(is_ipv6_only);

	if (option->most != 0 && rs->state != RS_NEW && rs->state != RS_LISTENING)
		return 0;
	value = option->most != 0 ? (int)UROCE_MAX(size, option->least) : value != 0;
	memcpy((char *)&rs->options + option->member, &value, sizeof(value));
	if (!is_for_id)
		return 0;
	return rdma_set_option(rs->id, RDMA_OPTION_ID,
			       option->level == SOL_SOCKET ? RDMA_OPTION_ID_REUSEADDR
							   : RDMA_OPTION_ID_AFONLY,
			       &value, sizeof(value));
}

int
rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen)
{
	const struct option *option = find_option(level, optname);
	const struct timeval *time = optval;
	int *timeout_ms;
	RS_ENTER(socket);

	timeout_ms = timeout_of(rs, level, optname);
	if (option == NULL && timeout_ms == NULL)
		return rs_result(is_ignored(level, optname) ? 0 : ENOPROTOOPT);
	if (optval == NULL || optlen < (option != NULL ? sizeof(int) : sizeof(*time)))
		return rs_result(EINVAL);
	if (option != NULL)
		return set_number(rs, option, *(const int *)optval);
	*timeout_ms = (int)UROCE_MIN(time->tv_sec * 1000 + (time->tv_usec + 999) / 1000, INT32_MAX);
	if (*timeout_ms <= 0)
		*timeout_ms = -1;
	return 0;
}

static int
give(void *to, socklen_t *room, const void *value, socklen_t len)
{
	if (to == NULL || room == NULL)
		return rs_result(EFAULT);
	*room = UROCE_MIN(*room, len);
	memcpy(to, value, *room);
	return 0;
}

int
rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen)
{
	const struct option *option = find_option(level, optname);
	const int *timeout_ms;
	int value = 0;
	RS_ENTER(socket);

	timeout_ms = timeout_of(rs, level, optname);
	if (timeout_ms != NULL) {
		time_t ms = UROCE_MAX(*timeout_ms, 0);

		return give(optval, optlen, &(struct timeval){ms / 1000, ms % 1000 * 1000},
			    sizeof(struct timeval));
	}
	if (option != NULL) {
		memcpy(&value, (const char *)&rs->options + option->member, sizeof(value));
	} else if (level == SOL_SOCKET && optname == SO_ERROR) {
		value = rs->error;
		rs->error = 0;
	} else if (level == SOL_SOCKET && optname == SO_TYPE) {
		value = SOCK_STREAM;
	} else if (level == SOL_SOCKET && optname == SO_LINGER) {
		return give(optval, optlen, &(struct linger){0}, sizeof(struct linger));
	} else if (level == IPPROTO_TCP && optname == TCP_MAXSEG) {
		value = rs->id->route.num_paths != 0 ? 128 << rs->id->route.path_rec->mtu : 2048;
	} else if (!is_ignored(level, optname)) {
		return rs_result(ENOPROTOOPT);
	}
	return give(optval, optlen, &value, sizeof(value));
}

static int
change_flags(int socket, int cmd, int flags)
{
	RS_ENTER(socket);

	if (cmd == F_GETFL)
		return O_RDWR | (rs->is_nonblocking ? O_NONBLOCK : 0);
	if (cmd == F_SETFL)
		rs->is_nonblocking = flags & O_NONBLOCK;
	else if (cmd != F_GETFD && cmd != F_SETFD)
		return rs_result(EOPNOTSUPP);
	/* No rsocket outlasts exec(). */
	return cmd == F_GETFD ? FD_CLOEXEC : 0;
}

int
rfcntl(int socket, int cmd, ...)
{
	va_list args;
	int flags;

	va_start(args, cmd);
	flags = cmd == F_SETFL ? va_arg(args, int) : 0;
	va_end(args);
	return change_flags(socket, cmd, flags);
}

void
rs_copy_address(struct sockaddr *to, socklen_t *len, const struct sockaddr *from)
{
	socklen_t size = from->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6)
						     : sizeof(struct sockaddr_in);

	if (to != NULL && len != NULL) {
		memcpy(to, from, UROCE_MIN(*len, size));
		*len = size;
	}
}

int
rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct sockaddr_storage own;
	RS_ENTER(socket);

	own = rs->id->route.addr.src_storage;
	if (own.ss_family == AF_UNSPEC)
		own.ss_family = rs->family;
	rs_copy_address(addr, addrlen, (struct sockaddr *)&own);
	return 0;
}

int
rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	RS_ENTER(socket);

	if (rs->state != RS_CONNECTED)
		return rs_result(ENOTCONN);
	rs_copy_address(addr, addrlen, rdma_get_peer_addr(rs->id));
	return 0;
}
