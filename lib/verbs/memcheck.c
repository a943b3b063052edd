/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/memcheck.h"

#include <valgrind/memcheck.h>

#include "queue/entry.h"

bool uroce_has_memcheck;

/* Valgrind's other tools ignore this request. */
__attribute__((constructor(101))) static void
detect(void)
{
	char byte = 0, validity;

	uroce_has_memcheck = VALGRIND_GET_VBITS(&byte, &validity, 1) == 1;
}

void
uroce_memcheck_define(const void *bytes, size_t len)
{
	if (uroce_has_memcheck)
		VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(bytes, len);
}

static void
define_buffers(const struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		uroce_memcheck_define((const void *)(uintptr_t)sges[i].addr, sges[i].length);
}

static bool
is_staged(const struct uroce_ring *ring, uint32_t index)
{
	return (uint32_t)atomic_load(&ring->shared->tail) != index;
}

void
uroce_memcheck_define_sends(const struct uroce_ring *sq)
{
	for (uint32_t end = sq->index; is_staged(sq, end); end--) {
		const struct uroce_send_wqe *wqe = uroce_ring_entry(sq, end - 1);

		if (!(uroce_wr_kinds[wqe->opcode].traits & UROCE_WR_GATHERS))
			define_buffers((const struct ibv_sge *)(wqe + 1), wqe->count);
	}
}

void
uroce_memcheck_define_receives(const struct uroce_ring *rq)
{
	for (uint32_t end = rq->index; is_staged(rq, end); end--) {
		const struct uroce_recv_wqe *wqe = uroce_ring_entry(rq, end - 1);

		define_buffers((const struct ibv_sge *)(wqe + 1), wqe->count);
	}
}

void
uroce_memcheck_mute(void)
{
	VALGRIND_DISABLE_ERROR_REPORTING;
}

void
uroce_memcheck_unmute(void)
{
	VALGRIND_ENABLE_ERROR_REPORTING;
}
