/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * A fabric: a device and one protection domain, behind a table of the control verbs.
 *
 * Code that is written against a fabric, as uroce_rpc.h and uroce_kv.h are, runs on uroce and on an
 * RNIC's own libibverbs alike. Errors are as in uroce.h. A fabric, and all that is made on it, is
 * for one thread at a time.
 */

#ifndef UROCE_FABRIC_H
#define UROCE_FABRIC_H

#include <stdbool.h>
#include <uroce.h>

#ifdef __cplusplus
extern "C" {
#endif

/** RDMA CM's Q_Key for RDMA_PS_UDP. A UD QP that a look-up finds must have it. */
#define UROCE_SERVICE_QKEY UINT32_C(0x01234567)

/** How to reach a service's UD QP. It holds for every fabric on the device that found it. */
struct uroce_service_route {
	struct ibv_ah_attr path; /**< The address vector to the service's machine. */
	uint32_t qp_num;	 /**< The service's QP. */
};

/** Either end of a look-up, by which a client finds a service's QP from an address and a port. */
struct uroce_lookup {
	int fd; /**< Readable when answer() or resolved() has something to do. */
};

struct uroce_fabric;

/** The calls of one kind of fabric. */
struct uroce_fabric_ops {
	/** As ibv_query_device(3). */
	int (*query_device)(struct ibv_context *context, struct ibv_device_attr *attr);
	/** As ibv_query_port(3). */
	int (*query_port)(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
	/** As ibv_alloc_pd(3). */
	struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
	/** As ibv_dealloc_pd(3). */
	int (*dealloc_pd)(struct ibv_pd *pd);
	/** As ibv_reg_mr(3). */
	struct ibv_mr *(*reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access);
	/** As ibv_dereg_mr(3). */
	int (*dereg_mr)(struct ibv_mr *mr);
	/** As ibv_create_comp_channel(3). */
	struct ibv_comp_channel *(*create_comp_channel)(struct ibv_context *context);
	/** As ibv_destroy_comp_channel(3). */
	int (*destroy_comp_channel)(struct ibv_comp_channel *channel);
	/** As ibv_get_cq_event(3). */
	int (*get_cq_event)(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context);
	/** As ibv_ack_cq_events(3). */
	void (*ack_cq_events)(struct ibv_cq *cq, unsigned int count);
	/** As ibv_create_cq(3). */
	struct ibv_cq *(*create_cq)(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int vector);
	/** As ibv_destroy_cq(3). */
	int (*destroy_cq)(struct ibv_cq *cq);
	/** As ibv_create_srq(3). */
	struct ibv_srq *(*create_srq)(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
	/** As ibv_destroy_srq(3). */
	int (*destroy_srq)(struct ibv_srq *srq);
	/** As ibv_create_qp(3). */
	struct ibv_qp *(*create_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	/** As ibv_modify_qp(3). */
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	/** As ibv_destroy_qp(3). */
	int (*destroy_qp)(struct ibv_qp *qp);
	/** As ibv_init_ah_from_wc(3). */
	int (*init_ah_from_wc)(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
			       const struct ibv_grh *grh, struct ibv_ah_attr *attr);
	/** As ibv_create_ah(3). */
	struct ibv_ah *(*create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	/** As ibv_destroy_ah(3). */
	int (*destroy_ah)(struct ibv_ah *ah);

	/** As create_ah(). On uroce it fails with EINPROGRESS, and does not wait for the next hop.
	 */
	struct ibv_ah *(*try_create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attr);
	/** As create_qp(), with UROCE_QP_CREATE_MASKED_ATOMICS. NULL if the device has none. */
	struct ibv_qp *(*create_masked_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
	/** As uroce_alloc(). NULL if the device reaches all memory equally fast. */
	void *(*alloc)(struct ibv_context *context, size_t size);
	/** As uroce_free(). NULL if alloc() is. */
	int (*free)(struct ibv_context *context, void *addr, size_t size);

	/** Starts to take look-ups on a port of RDMA CM's RDMA_PS_UDP. NULL, with a reason. */
	struct uroce_lookup *(*listen)(struct uroce_fabric *fabric, uint16_t port);
	/** Tells one waiting client that the service has that QP. EAGAIN if none waits. */
	int (*answer)(struct uroce_lookup *listener, uint32_t qp_num);
	/** Starts to look up the service at a numeric address and a port. NULL, with a reason. */
	struct uroce_lookup *(*resolve)(struct uroce_fabric *fabric, const char *address,
					uint16_t port);
	/**
	 * Takes the result of resolve(), without waiting. It fails with EAGAIN if there is none
	 * yet, ECONNREFUSED if no service is there, and ETIMEDOUT if the machine does not answer.
	 */
	int (*resolved)(struct uroce_lookup *lookup, struct uroce_service_route *route);
	/** Frees what listen() or resolve() returned. */
	void (*end_lookup)(struct uroce_lookup *lookup);

	/** As ibv_close_device(3). NULL if the context is the program's to close. */
	int (*close_device)(struct ibv_context *context);
};

/** An open fabric. The program may change only its last three members. */
struct uroce_fabric {
	const struct uroce_fabric_ops *ops; /**< Its calls. */
	struct ibv_context *context;	    /**< The device. */
	struct ibv_pd *pd;		    /**< The protection domain of all that is made on it. */
	uint8_t port;			    /**< The device's port that it uses. */
	enum ibv_mtu mtu;		    /**< That port's MTU, when the fabric was opened. */
	enum ibv_atomic_cap atomics;	    /**< What the device's atomics are atomic against. */
	uint8_t rd_atomic;		    /**< READs that a QP may have in flight, and serve. */
	int max_wr;			    /**< The most requests in any one queue. */

	/** The services' clock, in nanoseconds. By default it is CLOCK_MONOTONIC. */
	uint64_t (*now_ns)(struct uroce_fabric *fabric);
	/**
	 * Called over and over by any call that waits. By default it polls an embedded engine, if
	 * that is this thread's job. On other devices it yields the CPU.
	 */
	void (*progress)(struct uroce_fabric *fabric);
	void *arg; /**< For the program's own now_ns() and progress(). */
};

/**
 * Opens a fabric on uroce's own verbs.
 *
 * @param context
 *   A context of uroce.h, which must outlast the fabric.
 * @return
 *   The fabric; or NULL, with errno:
 *   - ENOMEM: there is no memory.
 *   - Any error of uroce_query_port() or uroce_alloc_pd().
 * @par Threads
 *   Any thread.
 */
struct uroce_fabric *uroce_fabric_open(struct ibv_context *context);

/**
 * Opens a fabric on the system's libibverbs and librdmacm, at the device's first port that is up.
 *
 * @param device
 *   The device's name, such as "mlx5_0".
 * @return
 *   The fabric; or NULL, with errno:
 *   - ENODEV: there is no such device. The reason lists those that there are.
 *   - ENETDOWN: none of its ports is up.
 *   - ENOMEM: there is no memory.
 *   - Any error of libibverbs in opening the device, querying it or making a PD.
 * @par Threads
 *   Any thread.
 */
struct uroce_fabric *uroce_fabric_open_system(const char *device);

/**
 * Closes a fabric. A context from uroce_fabric_open() stays open.
 *
 * @param fabric
 *   A fabric on which all that was made has been destroyed.
 * @par Threads
 *   Any thread, when no other uses the fabric.
 */
void uroce_fabric_close(struct uroce_fabric *fabric);

/** Registered pages. A structure of all zeros has none. */
struct uroce_pages {
	uint8_t *bytes;	   /**< The first byte. */
	size_t size;	   /**< The number of bytes. */
	struct ibv_mr *mr; /**< Their memory region. */
	bool shared;	   /**< They came from uroce_alloc(). */
};

/**
 * Maps zeroed pages, and registers them.
 *
 * @param fabric
 *   The fabric.
 * @param pages
 *   Receives them. After a failure it is all zeros.
 * @param size
 *   The number of bytes.
 * @param access
 *   A set of IBV_ACCESS_* flags.
 * @param shared
 *   Take them from uroce_alloc(), if the fabric has that call and it succeeds.
 * @return
 *   0, or an errno:
 *   - ENOMEM: the pages cannot be mapped.
 *   - Any error of the fabric's reg_mr().
 * @par Threads
 *   The thread that is using the fabric.
 */
int uroce_pages_map(struct uroce_fabric *fabric, struct uroce_pages *pages, size_t size, int access,
		    bool shared);

/**
 * Deregisters pages, and unmaps them.
 *
 * @param fabric
 *   The fabric that mapped them.
 * @param pages
 *   The pages, or a structure of all zeros. It is left all zeros.
 * @par Threads
 *   The thread that is using the fabric.
 */
void uroce_pages_unmap(struct uroce_fabric *fabric, struct uroce_pages *pages);

#ifdef __cplusplus
}
#endif

#endif
