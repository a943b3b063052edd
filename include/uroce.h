/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The verbs of uroce, on the types of <infiniband/verbs.h>.
 *
 * Each uroce_NAME() has the signature and the results of ibv_NAME(3); only the differences are
 * told here. A context comes from uroce_engine_open(), in uroce_engine.h, or from
 * uroce_open_device(). The data path needs no calls of its own: ibv_post_send(), ibv_post_recv(),
 * ibv_post_srq_recv(), ibv_poll_cq(), ibv_req_notify_cq() and ibv_bind_mw() work on these objects.
 *
 * Errors. A call that returns a pointer fails with NULL, and most others with a positive errno.
 * Either way errno is set, uroce_last_error() gives the reason, and no object has changed.
 *
 * Threads. Nothing on the data path locks. So one thread at a time may post within a context, and
 * one at a time may poll or resize a CQ. Threads that post side by side open a context each.
 */

#ifndef UROCE_H
#define UROCE_H

#include <infiniband/verbs.h>
#include <stdint.h>
#include <uroce_error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The library's release, such as "0.1.0". */
const char *uroce_version(void);

/** What a completion's status means, as one line. */
const char *uroce_wc_status_str(enum ibv_wc_status status);

/** @name The device. Its one port is number 1. @{ */

/** A context on the daemon that UROCE_SOCKET names, or on this user's. ENODEV if none is up. */
struct ibv_context *uroce_open_device(void);
/** Destroys whatever objects the context still has; pointers to them are then invalid. */
int uroce_close_device(struct ibv_context *context);
int uroce_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
int uroce_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr);
/** An empty entry of the table reads as zeros. Returns 0 or an errno. */
int uroce_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid);

/** The name of counter number `index`, with its meaning if `help` is given; NULL past the last. */
const char *uroce_counter_name(unsigned int index, const char **help);
/** Reads a counter of the lcore that runs the context. ENOENT for an unknown name. */
int uroce_query_counter(struct ibv_context *context, const char *name, uint64_t *value);

/** @} @name Memory. @{ */

struct ibv_pd *uroce_alloc_pd(struct ibv_context *context);
int uroce_dealloc_pd(struct ibv_pd *pd);

/**
 * No page is pinned. The range must be mapped with the rights asked for (EFAULT), and
 * stay so until it is deregistered. With IBV_ACCESS_ZERO_BASED, requests name its first byte as 0.
 */
struct ibv_mr *uroce_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access);
/** Requests, local ones too, name the region's first byte as `iova`. */
struct ibv_mr *uroce_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				 int access);
/** The keys stay the same. On failure, IBV_REREG_MR_ERR_INPUT: the region is as it was. */
int uroce_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
		   int access);
/** Once this has returned 0, the memory is never touched again, even by requests under way. */
int uroce_dereg_mr(struct ibv_mr *mr);

/**
 * Zeroed pages that the device reaches at the speed of memcpy(), even from the daemon, which maps
 * them too; atomics on them are the CPU's. They are registered like any others. A child of fork()
 * does not inherit them. uroce_free() takes the same size, and comes before the context is closed.
 */
void *uroce_alloc(struct ibv_context *context, size_t size);
int uroce_free(struct ibv_context *context, void *addr, size_t size);

/** A bound window of type 2 serves only the QP that bound it. */
struct ibv_mw *uroce_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int uroce_dealloc_mw(struct ibv_mw *mw);

/** @} @name Completions and events. @{ */

/** A CQ that fills up is lost: once it has been drained, ibv_poll_cq() returns -EOVERFLOW. */
struct ibv_cq *uroce_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			       struct ibv_comp_channel *channel, int comp_vector);
int uroce_resize_cq(struct ibv_cq *cq, int cqe);
/** Like the destruction of a QP or SRQ, waits until the events taken have been acknowledged. */
int uroce_destroy_cq(struct ibv_cq *cq);

struct ibv_comp_channel *uroce_create_comp_channel(struct ibv_context *context);
int uroce_destroy_comp_channel(struct ibv_comp_channel *channel);

/**
 * Both block unless the descriptor has O_NONBLOCK, and fail with -1 and errno. A thread that
 * calls uroce_engine_poll() for the context must not block here, as nothing would then wake it.
 */
int uroce_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);
int uroce_get_async_event(struct ibv_context *context, struct ibv_async_event *event);
void uroce_ack_cq_events(struct ibv_cq *cq, unsigned int nevents);
void uroce_ack_async_event(struct ibv_async_event *event);

/** @} @name Queue pairs. @{ */

/** In `create_flags` of an RC QP: it may send masked atomics, and serves them. */
#define UROCE_QP_CREATE_MASKED_ATOMICS (UINT32_C(1) << 30)

/*
 * On a real network, uroce_modify_qp() and uroce_create_ah() wait for the next hop to answer, and
 * fail with EHOSTUNREACH if it has not in three seconds.
 */

/** Both raise `attr->cap` to what was allocated. */
struct ibv_qp *uroce_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
struct ibv_qp *uroce_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int uroce_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask);
int uroce_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		   struct ibv_qp_init_attr *init_attr);
int uroce_destroy_qp(struct ibv_qp *qp);

/** What two QPs must learn of each other. It holds no pointers, and is in host byte order. */
struct uroce_endpoint {
	union ibv_gid gid;
	uint32_t qp_num;
	uint32_t psn;	    /**< the first that this end sends */
	uint32_t gid_index; /**< of `gid`, at its own end */
	uint32_t mtu;	    /**< enum ibv_mtu; the path takes the smaller end's */
	uint32_t rd_atomic; /**< READs and atomics in flight; the smaller end's again */
};

/** The Q_Key that uroce_connect_qp() gives a UD QP. */
#define UROCE_DEFAULT_QKEY UINT32_C(0x11111111)

/** Describes `qp` at GID `gid_index`, with the port's MTU, 16 READs and a random PSN. */
int uroce_query_endpoint(struct ibv_qp *qp, int gid_index, struct uroce_endpoint *local);

/**
 * Takes a QP from RESET or INIT to RTS, with every remote right, a timeout of 268 ms, seven
 * retries and endless RNR retries. On failure the QP may have gone part of the way.
 */
int uroce_connect_qp(struct ibv_qp *qp, const struct uroce_endpoint *local,
		     const struct uroce_endpoint *remote);

struct uroce_listener;

/**
 * Connections by address and port, which any peer on RDMA CM's RDMA_PS_TCP can be the other end of.
 * An embedded engine's context must be on its first lcore. One thread at a time may make these
 * calls. They block, and keep the engine running meanwhile if it is this thread's to poll.
 *
 * uroce_accept() and uroce_connect() take an RC QP from RESET or INIT to RTS, as uroce_connect_qp()
 * does. They fail with ECONNREFUSED, or with ETIMEDOUT; a `timeout_ms` of -1 waits for ever.
 * Destroying the QP ends the connection. A listener is closed before its context.
 */
struct uroce_listener *uroce_listen(struct ibv_context *context, uint16_t port);
int uroce_accept(struct uroce_listener *listener, struct ibv_qp *qp, int timeout_ms);
int uroce_connect(struct ibv_qp *qp, const char *address, uint16_t port);
void uroce_close_listener(struct uroce_listener *listener);

/**
 * Posts one masked atomic, an extension that both QPs must have been created for. `wr` is as for
 * ibv_post_send(), with no `next`, and completes as the plain operation would.
 *
 * IBV_WR_ATOMIC_CMP_AND_SWP: if the word agrees with `compare_add` on the bits of
 * `compare_add_mask`, it takes the bits of `swap_mask` from `swap`.
 * IBV_WR_ATOMIC_FETCH_AND_ADD: adds `compare_add`, dropping the carry out of each bit of
 * `compare_add_mask`.
 */
int uroce_post_masked_atomic(struct ibv_qp *qp, const struct ibv_send_wr *wr,
			     uint64_t compare_add_mask, uint64_t swap_mask);

/** In a chain for ibv_post_send(), a masked atomic is one of these, with this in `send_flags`. */
struct uroce_masked_wr {
	struct ibv_send_wr wr;
	uint64_t compare_add_mask, swap_mask;
};

#define UROCE_SEND_MASKED (UINT32_C(1) << 30)

/** @} @name Shared receive queues and XRC. @{ */

struct ibv_srq *uroce_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
struct ibv_srq *uroce_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
/** Only IBV_SRQ_LIMIT can be changed. */
int uroce_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int attr_mask);
int uroce_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int uroce_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num);
int uroce_destroy_srq(struct ibv_srq *srq);

/** Each call makes a new domain, private to the context, whatever file `attr` names. */
struct ibv_xrcd *uroce_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);
int uroce_close_xrcd(struct ibv_xrcd *xrcd);

/** @} @name Datagrams. @{ */

struct ibv_ah *uroce_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
/** The way back to a datagram's sender. `grh` is the first 40 bytes of the receive buffer. */
struct ibv_ah *uroce_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				       uint8_t port_num);
int uroce_destroy_ah(struct ibv_ah *ah);
int uroce_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int uroce_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
