/* SPDX-License-Identifier: BSD-3-Clause */

/* Shared blocks, memory regions and memory windows. */
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/memcheck.h"
#include "verbs/strict.h"
#include "verbs/verbs.h"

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

/*
 * A region that is paged on demand may cover addresses that are not mapped yet, or all of them. The
 * embedded engine would crash on those.
 */
static int
check_range(struct ibv_context *context, void *addr, size_t length, int access)
{
	if ((access & IBV_ACCESS_ON_DEMAND) && uroce_user_context(context)->port.survives_faults)
		return 0;
	return uroce_check_mapping(addr, length, access & IBV_ACCESS_LOCAL_WRITE);
}

/* A peer may write such a region at any time, and work requests do not name it by its address. */
static void
define_for_memcheck(const struct ibv_mr *mr, uint64_t iova, int access)
{
	const int by_peers =
		IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
	bool is_renamed = iova != (uintptr_t)mr->addr || (access & IBV_ACCESS_ZERO_BASED);

	if (uroce_user_context(mr->context)->is_unseen_by_memcheck && mr->addr != NULL &&
	    (access & (is_renamed ? IBV_ACCESS_LOCAL_WRITE : by_peers)))
		uroce_memcheck_define(mr->addr, mr->length);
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
	struct uroce_pin *pin;

	if (check_range(pd->context, addr, length, access) != 0 ||
	    uroce_strict_pin(pd->context, addr, length, access, &pin) != 0)
		return NULL;
	mr = uroce_user_object_create(pd->context, UROCE_KIND_KEY, sizeof(*mr), &command, &reply);
	if (mr == NULL) {
		uroce_strict_unpin(pin);
		return NULL;
	}
	mr->ibv =
		(struct ibv_mr){pd->context, pd, addr, length, reply.handle, reply.key, reply.key};
	mr->access = access;
	uroce_strict_set_pin(mr, pin, iova);
	define_for_memcheck(&mr->ibv, iova, access);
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
	struct uroce_pin *pin = NULL;

	if (uroce_user_mr(mr)->dm != NULL) {
		uroce_set_error(EOPNOTSUPP, "a region of device memory cannot be changed");
		return IBV_REREG_MR_ERR_INPUT;
	}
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
	if (check_range(mr->context, addr, length, access) != 0 ||
	    ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) &&
	     uroce_strict_pin(mr->context, addr, length, access, &pin) != 0) ||
	    uroce_call(mr->context, &command, &reply) != 0) {
		uroce_strict_unpin(pin);
		return IBV_REREG_MR_ERR_INPUT;
	}
	mr->pd = pd;
	mr->addr = addr;
	mr->length = length;
	uroce_user_mr(mr)->access = access;
	define_for_memcheck(mr, (uintptr_t)addr, access);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		uroce_strict_set_pin(uroce_user_mr(mr), pin, (uintptr_t)addr);
	return 0;
}

int
uroce_dereg_mr(struct ibv_mr *mr)
{
	struct uroce_user_dm *dm = uroce_user_mr(mr)->dm;
	struct uroce_pin *pin = uroce_user_mr(mr)->base.pin;
	int error;

	if (pin != NULL)
		uroce_strict_look_at(pin);
	error = uroce_user_object_destroy(mr->context, &uroce_user_mr(mr)->base);
	if (error == 0 && dm != NULL)
		dm->users--;
	return error;
}

/* Prefetching is advice, so a page that cannot be had fails only a caller that waits for it. */
int
uroce_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		struct ibv_sge *sges, uint32_t count)
{
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || (flags & ~IBV_ADVISE_MR_FLAG_FLUSH))
		return uroce_fail(EOPNOTSUPP, "advice %d with flags %#x is unknown", advice, flags);
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		struct uroce_command command = {
			.op = UROCE_CMD_TRANSLATE,
			.handle = sge->lkey,
			.pd = pd->handle,
			.region = {.length = sge->length,
				   .iova = sge->addr,
				   .access = IBV_ACCESS_ON_DEMAND |
					     (writes ? IBV_ACCESS_LOCAL_WRITE : 0)}};
		struct uroce_reply reply;
		int error = uroce_call(pd->context, &command, &reply);

		if (error == 0 && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
		    !uroce_populate(reply.addr, sge->length, writes) && flags != 0)
			error = uroce_check_mapping((void *)(uintptr_t)reply.addr, sge->length,
						    writes);
		if (error != 0)
			return error;
	}
	return 0;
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
