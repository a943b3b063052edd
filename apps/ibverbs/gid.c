/* SPDX-License-Identifier: BSD-3-Clause */

/* The GID and P_Key tables. */
#include "drop_in.h"

/* Not in verbs.h, though ibv_devinfo and pyverbs call it. RoCEv1 is 0 and RoCEv2 is 1. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       unsigned int *type);

int
ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	return STATUS(uroce_query_gid(context, port_num, index, gid)) == 0 ? 0 : -1;
}

int
_ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	const struct uroce_port_info *port = &uroce_user_context(context)->port;

	if (flags != 0 || entry_size < sizeof(*entry) || port_num != 1 ||
	    gid_index >= UROCE_MAX_GIDS)
		return STATUS(uroce_fail(EINVAL,
					 "there is no GID %u on port %u, or the flags are not 0",
					 gid_index, port_num));
	if (gid_index >= port->address_count)
		return uroce_fail(ENODATA, "GID %u is empty", gid_index);
	*entry = (struct ibv_gid_entry){
		.gid = port->addresses[gid_index].gid,
		.gid_index = gid_index,
		.port_num = 1,
		.gid_type = port->addresses[gid_index].framing == UROCE_FRAMING_GRH
				    ? IBV_GID_TYPE_ROCE_V1
				    : IBV_GID_TYPE_ROCE_V2,
	};
	return 0;
}

ssize_t
_ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
		     uint32_t flags, size_t entry_size)
{
	uint32_t count = uroce_user_context(context)->port.address_count;
	int error = max_entries < count ? STATUS(uroce_fail(EINVAL, "the table has %u GIDs", count))
					: 0;

	for (uint32_t i = 0; error == 0 && i < count; i++)
		error = _ibv_query_gid_ex(context, 1, i, (void *)((char *)entries + i * entry_size),
					  flags, entry_size);
	return error == 0 ? (ssize_t)count : -error;
}

int
ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		   unsigned int *type)
{
	struct ibv_gid_entry entry;
	int error = _ibv_query_gid_ex(context, port_num, index, &entry, 0, sizeof(entry));

	*type = error == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return error == 0 || error == ENODATA ? 0 : -1;
}

int
ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (port_num != 1 || index != 0)
		return -!!STATUS(uroce_fail(EINVAL, "the only P_Key is number 0 of port 1"));
	*pkey = UROCE_PKEY_DEFAULT;
	return 0;
}

int
ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	if (port_num != 1 || pkey != UROCE_PKEY_DEFAULT)
		return -!!STATUS(uroce_fail(ENOENT, "the only P_Key is 0xffff, on port 1"));
	return 0;
}
