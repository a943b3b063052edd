/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending and receiving, in all their forms. */
#include <sys/uio.h>

#include "rs.h"

/* Tells the program of an error once, as a socket does. */
static int
take_error(struct rs *rs)
{
	int error = rs->error;

	rs->error = 0;
	return error;
}

int
rs_check_writes(struct rs *rs)
{
	if (rs->error != 0)
		return take_error(rs);
	if (rs->state != RS_CONNECTED && rs->state != RS_CONNECTING)
		return ENOTCONN;
	return rs->writes_ended || rs->peer_has_gone ? EPIPE : 0;
}

static ssize_t
send_vector(int socket, const struct iovec *iov, size_t count, int flags)
{
	size_t total = 0;
	int error;
	RS_ENTER(socket);

	error = flags & MSG_OOB ? EOPNOTSUPP : rs_check_writes(rs);
	for (size_t i = 0, at = 0; error == 0 && i < count;) {
		size_t len = iov[i].iov_len - at;

		if (len == 0) {
			i++;
			at = 0;
		} else if ((error = rs_wait(rs, rs_is_writable,
					    rs_timeout(rs, flags, rs->options.send_ms))) == 0 &&
			   (error = rs_check_writes(rs)) == 0) {
			uint32_t room = rs_send_room(rs, false);

			len = UROCE_MIN(len, room);
			rs_send(rs, (const uint8_t *)iov[i].iov_base + at, len, NULL);
			at += len;
			total += len;
		}
	}
	return total != 0 ? (ssize_t)total : rs_result(error);
}

/* Copies what has arrived into the buffers, after their first `done` bytes. Returns how much. */
static size_t
copy_out(const struct rs *rs, const struct iovec *iov, size_t count, size_t done)
{
	size_t copied = 0;

	for (size_t i = 0; i < count; i++) {
		size_t filled = UROCE_MIN(done, iov[i].iov_len);

		copied += rs_peek(rs, copied, (uint8_t *)iov[i].iov_base + filled,
				  iov[i].iov_len - filled);
		done -= filled;
	}
	return copied;
}

static ssize_t
receive_vector(int socket, const struct iovec *iov, size_t count, int flags)
{
	size_t wanted = 0, total = 0, copied;
	int error = 0;
	RS_ENTER(socket);

	if (flags & MSG_OOB)
		return rs_result(EOPNOTSUPP);
	if (rs->state == RS_NEW || rs->state == RS_LISTENING)
		return rs_result(ENOTCONN);
	for (size_t i = 0; i < count; i++)
		wanted += iov[i].iov_len;
	while (total < wanted &&
	       (total == 0 || (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL) &&
	       (error = rs_wait(rs, rs_is_readable,
				rs_timeout(rs, flags, rs->options.receive_ms))) == 0) {
		if (rs->stream.readable == 0)
			return total != 0 ? (ssize_t)total : rs_result(take_error(rs));
		total += copied = copy_out(rs, iov, count, total);
		if (!(flags & MSG_PEEK))
			rs_consume(rs, copied);
	}
	return total != 0 ? (ssize_t)total : rs_result(error);
}

ssize_t
rsend(int socket, const void *buf, size_t len, int flags)
{
	return send_vector(socket, &(struct iovec){(void *)buf, len}, 1, flags);
}

/* A stream has one peer, so the address is ignored, as TCP does. */
ssize_t
rsendto(int socket, const void *buf, size_t len, int flags, const struct sockaddr *dest_addr,
	socklen_t addrlen)
{
	return rsend(socket, buf, len, flags);
}

ssize_t
rsendmsg(int socket, const struct msghdr *msg, int flags)
{
	if (msg->msg_controllen != 0)
		return rs_result(EOPNOTSUPP);
	return send_vector(socket, msg->msg_iov, msg->msg_iovlen, flags);
}

ssize_t
rwrite(int socket, const void *buf, size_t count)
{
	return rsend(socket, buf, count, 0);
}

ssize_t
rwritev(int socket, const struct iovec *iov, int iovcnt)
{
	return iovcnt >= 0 ? send_vector(socket, iov, iovcnt, 0) : rs_result(EINVAL);
}

ssize_t
rrecv(int socket, void *buf, size_t len, int flags)
{
	return receive_vector(socket, &(struct iovec){buf, len}, 1, flags);
}

ssize_t
rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr,
	  socklen_t *addrlen)
{
	ssize_t got = rrecv(socket, buf, len, flags);

	if (got > 0 && src_addr != NULL)
		rgetpeername(socket, src_addr, addrlen);
	return got;
}

ssize_t
rrecvmsg(int socket, struct msghdr *msg, int flags)
{
	msg->msg_namelen = 0;
	msg->msg_controllen = 0;
	msg->msg_flags = 0;
	return receive_vector(socket, msg->msg_iov, msg->msg_iovlen, flags);
}

ssize_t
rread(int socket, void *buf, size_t count)
{
	return rrecv(socket, buf, count, 0);
}

ssize_t
rreadv(int socket, const struct iovec *iov, int iovcnt)
{
	return iovcnt >= 0 ? receive_vector(socket, iov, iovcnt, 0) : rs_result(EINVAL);
}
