/* SPDX-License-Identifier: BSD-3-Clause */

#include "fabric/fabric.h"

#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/limits.h"
#include "verbs/clock.h"

static uint64_t
monotonic_ns(struct uroce_fabric *fabric)
{
	return uroce_monotonic_ns();
}

/* The device may be in software, on a thread that needs this CPU. */
static void
yield(struct uroce_fabric *fabric)
{
	sched_yield();
}

int
uroce_fabric_fail(const struct uroce_fabric *fabric, int error, const char *doing)
{
	if (error <= 0)
		error = errno != 0 ? errno : EIO;
	if (fabric_is_own(fabric))
		return uroce_fail(error, "cannot %s: %s", doing, uroce_last_error());
	return uroce_fail(error, "%s cannot %s: %s%s", fabric->context->device->name, doing,
			  strerror(error), error == ENOMEM ? "; see 'ulimit -l'" : "");
}

static int
move_qp(const struct uroce_fabric *fabric, struct ibv_qp *qp, const struct uroce_qp_setup *setup,
	enum ibv_qp_state first, enum ibv_qp_state last)
{
	int error = uroce_qp_setup_apply(setup, qp, first, last, fabric->ops->modify_qp);

	return error == 0 ? 0 : uroce_fabric_fail(fabric, error, "set a QP up");
}

int
uroce_fabric_qp_to_init(const struct uroce_fabric *fabric, struct ibv_qp *qp)
{
	struct uroce_qp_setup setup = {.port_num = fabric->port,
				       .no_atomics = fabric->atomics == IBV_ATOMIC_NONE,
				       .qkey = UROCE_SERVICE_QKEY};

	return move_qp(fabric, qp, &setup, IBV_QPS_INIT, IBV_QPS_INIT);
}

int
uroce_fabric_qp_to_rts(const struct uroce_fabric *fabric, struct ibv_qp *qp,
		       const struct uroce_qp_setup *setup)
{
	return move_qp(fabric, qp, setup, IBV_QPS_RTR, IBV_QPS_RTS);
}

int
uroce_fabric_lookup_result(const struct rdma_cm_event *event, struct uroce_service_route *route)
{
	/* A status is a negative errno, or the positive status of a SIDR_REP. */
	if (event->event != RDMA_CM_EVENT_ESTABLISHED)
		return uroce_fail(event->status < 0 ? ETIMEDOUT : ECONNREFUSED, "no service");
	*route = (struct uroce_service_route){event->param.ud.ah_attr, event->param.ud.qp_num};
	return 0;
}

static int
describe(struct uroce_fabric *fabric)
{
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	int error;

	if ((error = fabric->ops->query_device(fabric->context, &device)) != 0 ||
	    (error = fabric->ops->query_port(fabric->context, fabric->port, &port)) != 0)
		return uroce_fabric_fail(fabric, error, "describe the device");
	fabric->mtu = port.active_mtu;
	fabric->atomics = device.atomic_cap;
	fabric->rd_atomic = UROCE_MIN(UROCE_MIN(device.max_qp_rd_atom, device.max_qp_init_rd_atom),
				      UROCE_MAX_RD_ATOMIC);
	fabric->max_wr = UROCE_MIN(device.max_qp_wr, device.max_srq_wr);
	fabric->pd = fabric->ops->alloc_pd(fabric->context);
	return fabric->pd != NULL ? 0 : uroce_fabric_fail(fabric, errno, "make a PD");
}

struct uroce_fabric *
uroce_fabric_create(const struct uroce_fabric_ops *ops, struct ibv_context *context, uint8_t port)
{
	struct uroce_fabric *fabric = malloc(sizeof(*fabric));
	int error;

	if (fabric == NULL) {
		error = uroce_fail(ENOMEM, "no memory for a fabric");
	} else {
		*fabric = (struct uroce_fabric){ops, context, .port = port, .now_ns = monotonic_ns,
						.progress = yield};
		if ((error = describe(fabric)) == 0)
			return fabric;
	}
	if (ops->close_device != NULL)
		ops->close_device(context);
	free(fabric);
	errno = error;
	return NULL;
}

void
uroce_fabric_close(struct uroce_fabric *fabric)
{
	fabric->ops->dealloc_pd(fabric->pd);
	if (fabric->ops->close_device != NULL)
		fabric->ops->close_device(fabric->context);
	free(fabric);
}

void *
uroce_map_anonymous(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		return uroce_fail_null(ENOMEM, "cannot map %zu KiB: %s", size >> 10,
				       strerror(errno));
	madvise(bytes, size, MADV_HUGEPAGE);
	return bytes;
}

int
uroce_pages_map(struct uroce_fabric *fabric, struct uroce_pages *pages, size_t size, int access,
		bool shared)
{
	int error;

	*pages = (struct uroce_pages){.size = size};
	if (shared && fabric->ops->alloc != NULL)
		pages->bytes = fabric->ops->alloc(fabric->context, size);
	pages->shared = pages->bytes != NULL;
	if (!pages->shared)
		pages->bytes = uroce_map_anonymous(size);
	else
		madvise(pages->bytes, size, MADV_HUGEPAGE);
	if (pages->bytes != NULL &&
	    (pages->mr = fabric->ops->reg_mr(fabric->pd, pages->bytes, size, access)) != NULL)
		return 0;
	error = pages->bytes != NULL ? uroce_fabric_fail(fabric, errno, "register memory") : ENOMEM;
	uroce_pages_unmap(fabric, pages);
	return errno = error;
}

void
uroce_pages_unmap(struct uroce_fabric *fabric, struct uroce_pages *pages)
{
	if (pages->mr != NULL)
		fabric->ops->dereg_mr(pages->mr);
	if (pages->shared)
		fabric->ops->free(fabric->context, pages->bytes, pages->size);
	else if (pages->bytes != NULL)
		munmap(pages->bytes, pages->size);
	*pages = (struct uroce_pages){0};
}

uint64_t
uroce_random64(void)
{
	uint64_t value;

	/* A signal can interrupt so short a read only while the kernel's pool is being seeded. */
	while (getrandom(&value, sizeof(value), 0) != sizeof(value))
		if (errno != EINTR)
			abort();
	return value;
}
