/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Direct writes: a program maps a buffer at an offset, and its peer writes there with no receive.
 */
#include "rs.h"

static bool
has_ended(const struct rs *rs)
{
	return rs->writes_ended || rs->peer_has_gone;
}

static bool
may_map(struct rs *rs)
{
	return has_ended(rs) || rs_may_send_iomap(rs);
}

static bool
may_write(struct rs *rs)
{
	return has_ended(rs) || rs_send_room(rs, true) != 0;
}

static uint32_t
find_mapped(const struct rs_stream *stream, const void *buf, size_t len)
{
	uint32_t index = 0;

	for (; index < stream->peer_iomap_count; index++) {
		const struct ibv_mr *mr = stream->mapped[index];

		if (mr != NULL ? mr->addr == buf && mr->length == len : buf == NULL)
			break;
	}
	return index;
}

/* A buffer that is only a source needs no mapping, since riowrite() copies it. */
off_t
riomap(int socket, void *buf, size_t len, int prot, int flags, off_t offset)
{
	struct ibv_mr *mr;
	uint32_t index;
	int error;
	RS_ENTER(socket);

	if (rs->state != RS_CONNECTED || (prot & ~PROT_WRITE) || buf == NULL || len > UINT32_MAX)
		return rs_result(EINVAL);
	if (offset == -1)
		offset = (off_t)(uintptr_t)buf;
	if (!(prot & PROT_WRITE))
		return offset;
	if ((error = rs_wait(rs, may_map, -1)) != 0 || (error = rs_check_writes(rs)) != 0)
		return rs_result(error);
	index = find_mapped(&rs->stream, NULL, 0);
	if (index == rs->stream.peer_iomap_count)
		return rs_result(index == 0 ? EINVAL : ENOMEM);
	mr = ibv_reg_mr(rs->id->pd, buf, len, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (mr == NULL)
		return -1;
	rs->stream.mapped[index] = mr;
	rs_send_iomap(rs, index, (struct rs_iomap){offset, {(uintptr_t)buf, mr->rkey, len}});
	return offset;
}

int
riounmap(int socket, void *buf, size_t len)
{
	uint32_t index;
	RS_ENTER(socket);

	index = find_mapped(&rs->stream, buf, len);
	if (index < rs->stream.peer_iomap_count && buf != NULL) {
		ibv_dereg_mr(rs->stream.mapped[index]);
		rs->stream.mapped[index] = NULL;
	}
	return 0;
}

/* The part of the peer's mappings from that offset on. Its length is 0 if there is none. */
static struct rs_sge
find_target(const struct rs *rs, uint64_t offset)
{
	for (uint32_t i = 0; i < rs->options.iomap_size; i++) {
		const struct rs_iomap *iomap = &rs->stream.targets.iomaps[i];
		uint32_t length = __atomic_load_n(&iomap->sge.length, __ATOMIC_ACQUIRE);
		uint64_t within = offset - iomap->offset;

		if (within < length)
			return (struct rs_sge){iomap->sge.addr + within, iomap->sge.key,
					       length - within};
	}
	return (struct rs_sge){0};
}

static ssize_t
write_directly(int socket, const uint8_t *bytes, size_t count, uint64_t offset, int flags)
{
	size_t total = 0;
	int error;
	RS_ENTER(socket);

	error = rs->state == RS_CONNECTED ? 0 : ENOTCONN;
	while (error == 0 && total < count &&
	       (error = rs_wait(rs, may_write, rs_timeout(rs, flags, rs->options.send_ms))) == 0 &&
	       (error = rs_check_writes(rs)) == 0) {
		struct rs_sge to = find_target(rs, offset + total);
		uint32_t room = rs_send_room(rs, true);
		uint32_t len = UROCE_MIN(UROCE_MIN(count - total, room), to.length);

		if (len != 0)
			rs_send(rs, bytes + total, len, &to);
		else
			error = EINVAL;
		total += len;
	}
	return total != 0 ? (ssize_t)total : rs_result(error);
}

size_t
riowrite(int socket, const void *buf, size_t count, off_t offset, int flags)
{
	return write_directly(socket, buf, count, offset, flags);
}
