/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * A device and one protection domain, behind a table of the control verbs. What is written against
 * it, as uroce_rpc.h and uroce_kv.h are, runs on uroce and on an RNIC's own libibverbs alike.
 *
 * Errors are as in uroce.h. A fabric, and all that is made on it, is for one thread at a time.
 */

#ifndef UROCE_FABRIC_H
#define UROCE_FABRIC_H

#include <stdbool.h>
#include <uroce.h>

#ifdef __cplusplus
extern "C" {
#endif

/** RDMA CM's Q_Key for RDMA_PS_UDP, which every UD QP that it finds must have. */
#define UROCE_SERVICE_QKEY UINT32_C(0x01234567)

/** The way to a service's UD QP. It holds for every fabric on the device that found it. */
struct uroce_service_route {
	struct ibv_ah_attr path;
	uint32_t qp_num;
};

/** One end of a look-up by address and port. Its descriptor is readable when there is news. */
struct uroce_lookup {
	int fd;
};

struct uroce_fabric;

/** Each member that has the name of a verb is that verb. */
struct uroce_fabric_ops {
	int (*query_device)(struct ibv_context *context, struct ibv_device_attr *attr);
	int (*query_port)(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
	struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
	int (*dealloc_pd)(struct ibv_pd *pd);
	struct ibv_mr *(*reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access);
	int (*dereg_mr)(struct ibv_mr *mr);
	struct ibv_comp_channel *(*create_comp_channel)(struct ibv_context *context);
	int (*destroy_comp_channel)(struct ibv_comp_channel *channel);
	int (*get_cq_event)(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context);
	void (*ack_cq_events)(struct ibv_cq *cq, unsigned int count);
	struct ibv_cq *(*create_cq)(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int vector);
	int (*destroy_cq)(struct ibv_cq *cq);
	struct ibv_srq *(*create_srq)(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
	int (*destroy_srq)(struct ibv_srq *srq);
	struct ibv_qp *(*create_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*destroy_qp)(struct ibv_qp *qp);
	int (*init_ah_from_wc)(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
			       const struct ibv_grh *grh, struct ibv_ah_attr *attr);
	struct ibv_ah *(*create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	int (*destroy_ah)(struct ibv_ah *ah);

	/** create_ah(), but where it can, failing in place of waiting for the next hop. */
	struct ibv_ah *(*try_create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	/** create_qp(), with UROCE_QP_CREATE_MASKED_ATOMICS; NULL where there are none. */
	struct ibv_qp *(*create_masked_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	/** As in uroce.h; NULL where no memory is faster than any other. */
	void *(*alloc)(struct ibv_context *context, size_t size);
	int (*free)(struct ibv_context *context, void *addr, size_t size);

	/**
	 * RDMA CM's RDMA_PS_UDP, without blocking. answer() tells one asker of a QP, and resolved()
	 * takes the answer; both return EAGAIN if there is nothing yet.
	 */
	struct uroce_lookup *(*listen)(struct uroce_fabric *fabric, uint16_t port);
	int (*answer)(struct uroce_lookup *listener, uint32_t qp_num);
	struct uroce_lookup *(*resolve)(struct uroce_fabric *fabric, const char *address,
					uint16_t port);
	int (*resolved)(struct uroce_lookup *lookup, struct uroce_service_route *route);
	void (*end_lookup)(struct uroce_lookup *lookup);

	/** NULL if the context is the program's to close. */
	int (*close_device)(struct ibv_context *context);
};

struct uroce_fabric {
	const struct uroce_fabric_ops *ops;
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t port;
	enum ibv_mtu mtu;
	enum ibv_atomic_cap atomics;
	uint8_t rd_atomic; /**< READs that a QP may have in flight, and serve */
	int max_wr;	   /**< in any one queue */

	/**
	 * The program may replace these. `progress` is called over and over by whatever blocks; by
	 * default it polls an embedded engine, if that is this thread's job.
	 */
	uint64_t (*now_ns)(struct uroce_fabric *fabric);
	void (*progress)(struct uroce_fabric *fabric);
	void *arg;
};

/** On a context of uroce.h, which must outlast it. */
struct uroce_fabric *uroce_fabric_open(struct ibv_context *context);
/** On a device of the system's libibverbs and librdmacm, at its first port that is up. */
struct uroce_fabric *uroce_fabric_open_system(const char *device);
/** Whatever was made on it has been destroyed. */
void uroce_fabric_close(struct uroce_fabric *fabric);

/** Zeroed pages, registered. All zeros is an empty region. */
struct uroce_pages {
	uint8_t *bytes;
	size_t size;
	struct ibv_mr *mr;
	bool shared;
};

/** With `shared`, they come from uroce_alloc() while that has blocks to give. */
int uroce_pages_map(struct uroce_fabric *fabric, struct uroce_pages *pages, size_t size, int access,
		    bool shared);
void uroce_pages_unmap(struct uroce_fabric *fabric, struct uroce_pages *pages);

#ifdef __cplusplus
}
#endif

#endif
