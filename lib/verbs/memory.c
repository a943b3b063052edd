/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared blocks, protection domains, memory regions and memory windows. */
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/objects.h"

void *
uroce_alloc(struct ibv_context *context, size_t size)
{
	UROCE_NO_CANCEL;
	const int rights = PROT_READ | PROT_WRITE;
	void *addr = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uroce_command command = {.op = UROCE_CMD_SHARE, .region = {(uintptr_t)addr, size}};
	struct uroce_reply reply;
	bool mapped = true;

	if (addr == MAP_FAILED)
		return uroce_fail_null(errno, "cannot map %zu bytes: %s", size, strerror(errno));
	if (uroce_call(context, &command, &reply) != 0) {
		munmap(addr, size);
		errno = reply.error;
		return NULL;
	}
	if (reply.fd >= 0) {
		mapped =
			mmap(addr, size, rights, MAP_SHARED | MAP_FIXED, reply.fd, 0) != MAP_FAILED;
		close(reply.fd);
	}
	if (mapped && madvise(addr, size, MADV_DONTFORK) == 0)
		return addr;
	uroce_free(context, addr, size);
	return uroce_fail_null(ENOMEM, "cannot map %zu shared bytes", size);
}

int
uroce_free(struct ibv_context *context, void *addr, size_t size)
{
	struct uroce_command command = {.op = UROCE_CMD_UNSHARE, .region.addr = (uintptr_t)addr};
	struct uroce_reply reply;
	int error = uroce_call(context, &command, &reply);

	if (error == 0 && munmap(addr, size) != 0)
		return uroce_fail(errno, "%p is not a block of uroce_alloc()", addr);
	return error;
}

struct ibv_pd *
uroce_alloc_pd(struct ibv_context *context)
{
	struct uroce_command command = {.op = UROCE_CMD_CREATE_PD};
	struct uroce_reply reply;
	struct uroce_user_pd *pd =
		uroce_user_object_create(context, UROCE_KIND_PD, sizeof(*pd), &command, &reply);

	if (pd == NULL)
		return NULL;
	pd->ibv = (struct ibv_pd){context, reply.handle};
	return &pd->ibv;
}

int
uroce_dealloc_pd(struct ibv_pd *pd)
{
	return uroce_user_object_destroy(pd->context, &uroce_user_pd(pd)->base);
}

struct ibv_mr *
uroce_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	struct uroce_command command = {
		.op = UROCE_CMD_REGISTER,
		.pd = pd->handle,
		.region = {(uintptr_t)addr, length, iova, access, 0},
	};
	struct uroce_reply reply;
	struct uroce_user_mr *mr;

	if (uroce_check_mapping(addr, length, access & IBV_ACCESS_LOCAL_WRITE) != 0)
		return NULL;
	mr = uroce_user_object_create(pd->context, UROCE_KIND_KEY, sizeof(*mr), &command, &reply);
	if (mr == NULL)
		return NULL;
	mr->ibv =
		(struct ibv_mr){pd->context, pd, addr, length, reply.handle, reply.key, reply.key};
	mr->access = access;
	return &mr->ibv;
}

struct ibv_mr *
uroce_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return uroce_reg_mr_iova(pd, addr, length, (uintptr_t)addr, access);
}

int
uroce_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
	       int access)
{
	struct uroce_command command = {.op = UROCE_CMD_REREGISTER, .handle = mr->handle};
	struct uroce_reply reply;

	if (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)) {
		uroce_set_error(EINVAL, "flags %#x are not a set of IBV_REREG_MR_CHANGE_*", flags);
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = uroce_user_mr(mr)->access;
	if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
		addr = mr->addr;
		length = mr->length;
	}
	command.pd = UROCE_HANDLE_IN(mr->context, pd, pd);
	command.region.addr = command.region.iova = (uintptr_t)addr;
	command.region.length = length;
	command.region.access = access;
	command.region.changes = flags;
	if (uroce_check_mapping(addr, length, access & IBV_ACCESS_LOCAL_WRITE) != 0 ||
	    uroce_call(mr->context, &command, &reply) != 0)
		return IBV_REREG_MR_ERR_INPUT;
	mr->pd = pd;
	mr->addr = addr;
	mr->length = length;
	uroce_user_mr(mr)->access = access;
	return 0;
}

int
uroce_dereg_mr(struct ibv_mr *mr)
{
	return uroce_user_object_destroy(mr->context, &uroce_user_mr(mr)->base);
}

struct ibv_mw *
uroce_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CREATE_MW, .pd = pd->handle, .mw_type = type};
	struct uroce_reply reply;
	struct uroce_user_mw *mw = uroce_user_object_create(pd->context, UROCE_KIND_KEY,
							    sizeof(*mw), &command, &reply);

	if (mw == NULL)
		return NULL;
	mw->ibv = (struct ibv_mw){pd->context, pd, reply.key, reply.handle, type};
	return &mw->ibv;
}

int
uroce_dealloc_mw(struct ibv_mw *mw)
{
	return uroce_user_object_destroy(mw->context, &uroce_user_mw(mw)->base);
}
