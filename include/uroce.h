/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The verbs of uroce, on the types of <infiniband/verbs.h>.
 *
 * Where libibverbs has an ibv_NAME(3), uroce_NAME() has its signature and its meaning. A context
 * comes from uroce_engine_open(), in uroce_engine.h, or from uroce_open_device(). The data path
 * needs no calls of its own: ibv_post_send(), ibv_post_recv(), ibv_post_srq_recv(), ibv_poll_cq(),
 * ibv_req_notify_cq() and ibv_bind_mw() work on these objects. doc/differences.md tells how they
 * differ from an RNIC's, and doc/limits.md has every limit.
 *
 * @par Errors
 * A call that returns a pointer fails with NULL, and most others with a positive errno. Either way
 * errno is set, uroce_last_error() gives the reason, and no object has changed.
 *
 * @par Device errors
 * Most calls send the device a command, and can then also fail with one of these:
 * - EIO: the daemon has gone, or this process is a child of the one that opened the context on it.
 *   Calls that destroy an object or close the context succeed all the same.
 * - EMFILE or ENOMEM: the program or the daemon has no descriptor left for what is to be created.
 * - ETIMEDOUT: nobody has polled the embedded engine's lcore for five seconds.
 *
 * @par Threads
 * Nothing on the data path locks. So one thread at a time may post within a context, and one at a
 * time may poll or resize a CQ. Threads that post side by side open a context each.
 */

#ifndef UROCE_H
#define UROCE_H

#include <infiniband/verbs.h>
#include <stdint.h>
#include <uroce_error.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Tells the library's release.
 *
 * @return
 *   A static string, such as "0.1.0".
 * @par Threads
 *   Any thread.
 */
const char *uroce_version(void);

/**
 * Explains the status of a completion.
 *
 * @param status
 *   The status.
 * @return
 *   A static string of one line, even for a status that is unknown.
 * @par Threads
 *   Any thread.
 */
const char *uroce_wc_status_str(enum ibv_wc_status status);

/**
 * @name The device
 * It has one port, number 1.
 * @{
 */

/**
 * Opens a context on the daemon.
 *
 * The daemon is the one on the socket that UROCE_SOCKET names. Without that variable it is this
 * user's own, or else the system's service.
 *
 * If the daemon has a local port and one lcore, the transport runs in this process, unless
 * UROCE_ENGINE is "daemon". That starts two threads, and installs handlers for SIGSEGV and SIGBUS,
 * which pass the program's own faults on. doc/in-program.md describes it.
 *
 * @return
 *   The context; or NULL, with errno:
 *   - ENODEV: no daemon is up.
 *   - EHOSTDOWN: the system's service has died.
 *   - EINVAL: UROCE_ENGINE is neither "program" nor "daemon".
 *   - EOPNOTSUPP: it is "program", and the daemon cannot allow that.
 *   - EPERM: the daemon has no way to reach this process's memory.
 *   - ENOMEM: there is no memory.
 *   - Another errno, if the socket cannot be reached or the daemon refuses the client.
 * @par Threads
 *   Any thread.
 */
struct ibv_context *uroce_open_device(void);

/**
 * Opens a context on one of the daemon's devices. uroce_open_device() opens the first, "uroce0".
 *
 * @param name
 *   "uroce0", "uroce1" and so on.
 * @return
 *   As uroce_open_device(). Also ENXIO, if the daemon has no device of that name.
 * @par Threads
 *   Any thread.
 */
struct ibv_context *uroce_open_device_named(const char *name);

/**
 * Closes a context, and destroys whatever objects it still has. Pointers to them are then invalid.
 *
 * @param context
 *   The context.
 * @return
 *   0, or a device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the context. One that is waiting for an event stays asleep until
 *   a signal comes.
 */
int uroce_close_device(struct ibv_context *context);

/**
 * Reads the device's limits and capabilities.
 *
 * @param context
 *   The context.
 * @param attr
 *   Receives them.
 * @return
 *   0.
 * @par Threads
 *   Any thread.
 */
int uroce_query_device(struct ibv_context *context, struct ibv_device_attr *attr);

/**
 * Reads the port's present state and MTU, and its other attributes.
 *
 * @param context
 *   The context.
 * @param port_num
 *   The port, which must be 1.
 * @param attr
 *   Receives them.
 * @return
 *   0, or an errno:
 *   - EINVAL: there is no such port.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr);

/**
 * Reads an entry of the GID table, as it was when the context was opened.
 *
 * @param context
 *   The context.
 * @param port_num
 *   The port, which must be 1.
 * @param index
 *   The entry, from 0 to 15.
 * @param gid
 *   Receives the GID. An empty entry reads as zeros.
 * @return
 *   0, or an errno:
 *   - EINVAL: there is no such port or entry. Unlike ibv_query_gid(), this does not return -1.
 * @par Threads
 *   Any thread.
 */
int uroce_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid);

/**
 * Lists the counters.
 *
 * @param index
 *   The number of a counter, from 0.
 * @param help
 *   Unless it is NULL, receives a static string that says what the counter counts.
 * @return
 *   The counter's name, which is a static string; or NULL past the last.
 * @par Threads
 *   Any thread.
 */
const char *uroce_counter_name(unsigned int index, const char **help);

/**
 * Reads a counter of the lcore that runs the context. It covers all of that lcore's contexts.
 *
 * @param context
 *   The context.
 * @param name
 *   A name from uroce_counter_name().
 * @param value
 *   Receives the count.
 * @return
 *   0, or an errno:
 *   - ENOENT: no counter has that name.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_query_counter(struct ibv_context *context, const char *name, uint64_t *value);

/** @} */

/**
 * @name Memory
 * @{
 */

/**
 * Creates a protection domain.
 *
 * @param context
 *   The context.
 * @return
 *   The protection domain; or NULL, with errno:
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_pd *uroce_alloc_pd(struct ibv_context *context);

/**
 * Destroys a protection domain.
 *
 * @param pd
 *   The protection domain.
 * @return
 *   0, or an errno:
 *   - EBUSY: an object still belongs to it.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the protection domain.
 */
int uroce_dealloc_pd(struct ibv_pd *pd);

/**
 * Registers a memory region.
 *
 * No page is pinned. The range must be mapped with the rights that are asked for, and must stay so
 * until it is deregistered.
 *
 * @param pd
 *   The protection domain.
 * @param addr
 *   The first byte. Requests name it by this address, or as 0 with IBV_ACCESS_ZERO_BASED.
 * @param length
 *   The number of bytes.
 * @param access
 *   A set of IBV_ACCESS_* flags.
 * @return
 *   The region; or NULL, with errno:
 *   - EFAULT: some of the range is not mapped with those rights.
 *   - EINVAL: the range wraps around, a flag is unknown, or remote write or atomic access is asked
 *     for without IBV_ACCESS_LOCAL_WRITE.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_mr *uroce_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access);

/**
 * Registers a memory region that requests name by other addresses than the program's.
 *
 * @param pd
 *   The protection domain.
 * @param addr
 *   The first byte.
 * @param length
 *   The number of bytes.
 * @param iova
 *   The address by which requests, local ones too, name the first byte.
 * @param access
 *   A set of IBV_ACCESS_* flags.
 * @return
 *   The region; or NULL, with errno as for uroce_reg_mr().
 * @par Threads
 *   Any thread.
 */
struct ibv_mr *uroce_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				 int access);

/**
 * Changes a memory region. Its keys stay the same.
 *
 * @param mr
 *   The memory region.
 * @param flags
 *   What to change: a set of IBV_REREG_MR_CHANGE_* flags.
 * @param pd
 *   The new protection domain, with IBV_REREG_MR_CHANGE_PD.
 * @param addr
 *   The new first byte, with IBV_REREG_MR_CHANGE_TRANSLATION.
 * @param length
 *   The new length, with the same flag.
 * @param access
 *   The new rights, with IBV_REREG_MR_CHANGE_ACCESS.
 * @return
 *   0, or IBV_REREG_MR_ERR_INPUT with the region as it was. errno is then:
 *   - EINVAL: `flags` is empty or has an unknown flag, or the PD is another context's.
 *   - EBUSY: a memory window is bound to the region.
 *   - Any error of uroce_reg_mr().
 * @par Threads
 *   Any thread, when no other changes or deregisters the region.
 */
int uroce_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
		   int access);

/**
 * Deregisters a memory region.
 *
 * Once this has returned 0, the device never touches the memory again, even for requests that were
 * under way.
 *
 * @param mr
 *   The memory region.
 * @return
 *   0, or an errno:
 *   - EBUSY: a memory window is bound to the region.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the region.
 */
int uroce_dereg_mr(struct ibv_mr *mr);

/**
 * Allocates zeroed pages that the device reaches at the speed of memcpy().
 *
 * That holds even for the daemon, which maps the pages too. Atomics on them are the CPU's own. They
 * are registered like any other memory. A child of fork() does not inherit them.
 *
 * @param context
 *   The context.
 * @param size
 *   The number of bytes.
 * @return
 *   The first byte; or NULL, with errno:
 *   - EINVAL: `size` is 0.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
void *uroce_alloc(struct ibv_context *context, size_t size);

/**
 * Frees the pages of uroce_alloc(). Call it before the context is closed.
 *
 * @param context
 *   The context that allocated them.
 * @param addr
 *   What uroce_alloc() returned.
 * @param size
 *   The size that it was given.
 * @return
 *   0, or an errno:
 *   - EINVAL: munmap() refuses the range. Nothing else checks that it is such a block.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_free(struct ibv_context *context, void *addr, size_t size);

/**
 * Creates a memory window.
 *
 * A memory window of type 2 serves only the QP that has bound it.
 *
 * @param pd
 *   The protection domain.
 * @param type
 *   IBV_MW_TYPE_1 or IBV_MW_TYPE_2.
 * @return
 *   The memory window; or NULL, with errno:
 *   - EINVAL: the type is unknown.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_mw *uroce_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);

/**
 * Destroys a memory window, whether it is bound or not.
 *
 * @param mw
 *   The memory window.
 * @return
 *   0, or a device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the memory window.
 */
int uroce_dealloc_mw(struct ibv_mw *mw);

/** @} */

/**
 * @name Completions and events
 * @{
 */

/**
 * Creates a completion queue.
 *
 * A CQ that overruns is lost: once it has been drained, ibv_poll_cq() returns -EOVERFLOW.
 *
 * @param context
 *   The context.
 * @param cqe
 *   The least number of completions that it must hold. The CQ's `cqe` tells how many it does.
 * @param cq_context
 *   Any pointer, which uroce_get_cq_event() gives back.
 * @param channel
 *   The completion channel for its events, or NULL.
 * @param comp_vector
 *   0, which is the only completion vector.
 * @return
 *   The CQ; or NULL, with errno:
 *   - EINVAL: `cqe` or `comp_vector` is out of range, or the channel is another context's.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_cq *uroce_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			       struct ibv_comp_channel *channel, int comp_vector);

/**
 * Changes the size of a CQ, and keeps the completions that are in it.
 *
 * @param cq
 *   The CQ.
 * @param cqe
 *   The least number of completions that it must hold.
 * @return
 *   0, or an errno:
 *   - EINVAL: `cqe` is out of range, or is less than the number of completions that wait.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, while no other polls or arms the CQ.
 */
int uroce_resize_cq(struct ibv_cq *cq, int cqe);

/**
 * Destroys a CQ. It waits until each event that was taken for the CQ has been acknowledged.
 *
 * @param cq
 *   The CQ.
 * @return
 *   0, or an errno:
 *   - EBUSY: a QP or an SRQ still uses it.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the CQ except to acknowledge its events.
 */
int uroce_destroy_cq(struct ibv_cq *cq);

/**
 * Creates a completion channel. Its descriptor is readable exactly while an event waits.
 *
 * @param context
 *   The context.
 * @return
 *   The channel; or NULL, with errno:
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_comp_channel *uroce_create_comp_channel(struct ibv_context *context);

/**
 * Destroys a completion channel.
 *
 * @param channel
 *   The channel.
 * @return
 *   0, or an errno:
 *   - EBUSY: a CQ still uses it.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread. One that is waiting on the channel stays asleep until a signal comes.
 */
int uroce_destroy_comp_channel(struct ibv_comp_channel *channel);

/**
 * Takes the next completion event. It waits for one, unless the channel's descriptor has
 * O_NONBLOCK.
 *
 * @param channel
 *   The channel.
 * @param cq
 *   Receives the CQ that the event is for.
 * @param cq_context
 *   Receives that CQ's `cq_context`.
 * @return
 *   0; or -1, with errno:
 *   - EAGAIN: there is no event, and the descriptor does not block.
 *   - EINTR: a signal ended the wait.
 *   - EIO: the daemon has gone, the descriptor was closed, or the context is the parent process's.
 * @par Threads
 *   Any thread, and several at once. The wait is a cancellation point. A thread that calls
 *   uroce_engine_poll() for the context must not wait here, as nothing would then wake it.
 */
int uroce_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);

/**
 * Takes the next asynchronous event. It waits for one, unless the context's `async_fd` has
 * O_NONBLOCK.
 *
 * @param context
 *   The context.
 * @param event
 *   Receives the event.
 * @return
 *   0; or -1, with errno as for uroce_get_cq_event().
 * @par Threads
 *   As for uroce_get_cq_event().
 */
int uroce_get_async_event(struct ibv_context *context, struct ibv_async_event *event);

/**
 * Acknowledges completion events. A CQ cannot be destroyed until all of its events have been.
 *
 * @param cq
 *   The CQ that they were for.
 * @param nevents
 *   How many. Any more than were taken are ignored.
 * @par Threads
 *   Any thread.
 */
void uroce_ack_cq_events(struct ibv_cq *cq, unsigned int nevents);

/**
 * Acknowledges an asynchronous event. The object that it names cannot be destroyed until then.
 *
 * @param event
 *   An event from uroce_get_async_event().
 * @par Threads
 *   Any thread.
 */
void uroce_ack_async_event(struct ibv_async_event *event);

/** @} */

/**
 * @name Queue pairs
 * @{
 */

/** A flag in `create_flags` of an RC QP: the QP may send masked atomics, and serves them. */
#define UROCE_QP_CREATE_MASKED_ATOMICS (UINT32_C(1) << 30)

/**
 * Creates a queue pair, in the RESET state.
 *
 * @param pd
 *   The protection domain.
 * @param attr
 *   Its type, queues and capacities. `attr->cap` is raised to what was allocated.
 * @return
 *   The QP; or NULL, with errno:
 *   - EINVAL: the type is unknown, a capacity is above its limit, or a CQ or SRQ is missing or is
 *     another context's.
 *   - EOPNOTSUPP: the type is raw packet or a driver's own.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_qp *uroce_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);

/**
 * Creates a queue pair that needs an XRC domain or a flag.
 *
 * @param context
 *   The context.
 * @param attr
 *   As for uroce_create_qp(). Its `comp_mask` may name a PD, an XRC domain and `create_flags`.
 * @return
 *   The QP; or NULL, with errno:
 *   - EOPNOTSUPP: `comp_mask` has another bit, or `create_flags` has one other than
 *     UROCE_QP_CREATE_MASKED_ATOMICS.
 *   - EINVAL: masked atomics are asked for, and the type is not RC.
 *   - Any error of uroce_create_qp().
 * @par Threads
 *   Any thread.
 */
struct ibv_qp *uroce_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

/**
 * Changes the state or the attributes of a QP.
 *
 * On a real network, a new address vector makes it wait until the next hop's MAC address is known.
 * Completions stay in their CQs when the QP is reset.
 *
 * @param qp
 *   The QP.
 * @param attr
 *   The new values.
 * @param attr_mask
 *   Which of them count: a set of IBV_QP_* flags.
 * @return
 *   0, or an errno:
 *   - EINVAL: the transition is illegal, an attribute is missing, superfluous or out of range, or
 *     the path MTU is above the port's.
 *   - EBUSY: the QP is in SQD, and its send queue has not drained yet.
 *   - ENETUNREACH: the port has no route to that GID.
 *   - EHOSTUNREACH: the next hop has not answered in three seconds, or the link is down.
 *   - EPERM: the Q_Key has its top bit set, which the daemon allows only root and its own user.
 *   - EOPNOTSUPP: an alternate path is given.
 *   - ENOMEM: there is no memory for the READs and atomics.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, while no other posts to the QP, modifies it or queries it.
 */
int uroce_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask);

/**
 * Reads the state and the attributes of a QP.
 *
 * @param qp
 *   The QP.
 * @param attr
 *   Receives all of the attributes, whatever the mask.
 * @param attr_mask
 *   With IBV_QP_STATE, `qp->state` is brought up to date too.
 * @param init_attr
 *   Receives the attributes that the QP was created with.
 * @return
 *   0, or a device error (see the top of this file).
 * @par Threads
 *   Any thread, while no other modifies the QP. With IBV_QP_STATE, none may post to it either.
 */
int uroce_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		   struct ibv_qp_init_attr *init_attr);

/**
 * Destroys a QP, and ends its connection if uroce_connect() or uroce_accept() made one.
 *
 * It waits until each event that was taken for the QP has been acknowledged. The QP's completions
 * stay in their CQs.
 *
 * @param qp
 *   The QP.
 * @return
 *   0, or an errno:
 *   - EBUSY: the QP is still in a multicast group.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the QP except to acknowledge its events.
 */
int uroce_destroy_qp(struct ibv_qp *qp);

/** What two QPs must learn of each other. It holds no pointers, and is in host byte order. */
struct uroce_endpoint {
	union ibv_gid gid;  /**< This end's address. */
	uint32_t qp_num;    /**< The number of its QP. */
	uint32_t psn;	    /**< The first PSN that it sends. */
	uint32_t gid_index; /**< The index of `gid` in its own GID table. */
	uint32_t mtu;	    /**< An enum ibv_mtu. The path takes the smaller of the two ends'. */
	uint32_t rd_atomic; /**< READs and atomics in flight. Again the smaller counts. */
};

/** The Q_Key that uroce_connect_qp() gives a UD QP. */
#define UROCE_DEFAULT_QKEY UINT32_C(0x11111111)

/**
 * Describes a QP to its peer, with the port's MTU, 16 READs and atomics, and a random PSN.
 *
 * @param qp
 *   The QP.
 * @param gid_index
 *   The entry of the GID table that the QP is to send from.
 * @param local
 *   Receives the description.
 * @return
 *   0, or an errno:
 *   - EINVAL: that entry is empty, or does not exist.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_query_endpoint(struct ibv_qp *qp, int gid_index, struct uroce_endpoint *local);

/**
 * Takes a QP from RESET or INIT to RTS.
 *
 * The QP gets every remote right, an ACK timeout of 268 ms, seven retries and endless RNR retries.
 *
 * @param qp
 *   The QP.
 * @param local
 *   Its own end, from uroce_query_endpoint().
 * @param remote
 *   The peer's end.
 * @return
 *   0, or an errno of uroce_modify_qp(). The QP may then have gone part of the way.
 * @par Threads
 *   As for uroce_modify_qp().
 */
int uroce_connect_qp(struct ibv_qp *qp, const struct uroce_endpoint *local,
		     const struct uroce_endpoint *remote);

/**
 * Posts one masked atomic. That is an extension, for which both QPs must have been created with
 * UROCE_QP_CREATE_MASKED_ATOMICS. It completes as the plain operation would.
 *
 * - IBV_WR_ATOMIC_CMP_AND_SWP: if the word agrees with `compare_add` on the bits of
 *   `compare_add_mask`, it takes the bits of `swap_mask` from `swap`.
 * - IBV_WR_ATOMIC_FETCH_AND_ADD: adds `compare_add`, but drops the carry out of each bit of
 *   `compare_add_mask`.
 *
 * @param qp
 *   The QP.
 * @param wr
 *   The request, as for ibv_post_send() but with no `next`.
 * @param compare_add_mask
 *   The bits to compare, or the top bit of each field to add to.
 * @param swap_mask
 *   The bits to swap. A fetch-and-add ignores it.
 * @return
 *   0, or an errno:
 *   - EINVAL: the QP lacks the flag, has not reached RTS or has a `max_rd_atomic` of 0; or the
 *     request is a chain, is not an atomic, or is not on 8 aligned bytes.
 *   - ENOMEM: the send queue is full, or the CQ has no room for the completion.
 * @par Threads
 *   It is a post: one thread at a time within the context.
 */
int uroce_post_masked_atomic(struct ibv_qp *qp, const struct ibv_send_wr *wr,
			     uint64_t compare_add_mask, uint64_t swap_mask);

/** A masked atomic in a chain for ibv_post_send(). */
struct uroce_masked_wr {
	struct ibv_send_wr wr;	   /**< The request, with UROCE_SEND_MASKED in `send_flags`. */
	uint64_t compare_add_mask; /**< As for uroce_post_masked_atomic(). */
	uint64_t swap_mask;	   /**< As for uroce_post_masked_atomic(). */
};

/** A flag in `send_flags`: the request is the start of a struct uroce_masked_wr. */
#define UROCE_SEND_MASKED (UINT32_C(1) << 30)

/** @} */

/**
 * @name Connections by address
 * These use RDMA CM's port space RDMA_PS_TCP, so the other end can be any program on librdmacm. A
 * context of an embedded engine must be on the engine's first lcore. While a call waits, it polls
 * the engine if that is this thread's job.
 * @{
 */

/** Takes connection requests on one port. */
struct uroce_listener;

/**
 * Listens on a port of all of the device's addresses.
 *
 * @param context
 *   The context.
 * @param port
 *   The port, which may not be 0.
 * @return
 *   The listener; or NULL, with errno:
 *   - EINVAL: the port is 0.
 *   - EADDRINUSE: the port is in use.
 *   - EOPNOTSUPP: the context is not on the first lcore.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   One thread at a time may make this group's calls on a context.
 */
struct uroce_listener *uroce_listen(struct ibv_context *context, uint16_t port);

/**
 * Waits for a connection request, accepts it, and takes a QP to RTS as uroce_connect_qp() does.
 *
 * Destroying the QP ends the connection.
 *
 * @param listener
 *   The listener.
 * @param qp
 *   An RC QP of the listener's context, in RESET or INIT, that has no connection.
 * @param timeout_ms
 *   How long to wait for a request, or -1 for ever. The client then has as long again, and at least
 *   two seconds, to confirm.
 * @return
 *   0, or an errno:
 *   - EINVAL: the QP is not such a one.
 *   - ETIMEDOUT: no request came, or the client did not confirm.
 *   - ECONNREFUSED: the client rejected the reply.
 *   - EINTR: a signal ended the wait.
 *   - Any error of uroce_modify_qp().
 * @par Threads
 *   One thread at a time may make this group's calls on a context.
 */
int uroce_accept(struct uroce_listener *listener, struct ibv_qp *qp, int timeout_ms);

/**
 * Connects to a listener, and takes a QP to RTS as uroce_connect_qp() does.
 *
 * Destroying the QP ends the connection.
 *
 * @param qp
 *   An RC QP in RESET or INIT that has no connection.
 * @param address
 *   The peer's IPv4 or IPv6 address. Names are not looked up.
 * @param port
 *   The peer's port.
 * @return
 *   0, or an errno:
 *   - EINVAL: the QP is not such a one, or `address` is not an address.
 *   - ECONNREFUSED: nothing listens there, or the peer rejected the request.
 *   - ETIMEDOUT: the peer did not answer.
 *   - EINTR: a signal ended the wait.
 *   - EOPNOTSUPP: the context is not on the first lcore.
 *   - Any error of uroce_modify_qp().
 * @par Threads
 *   One thread at a time may make this group's calls on a context.
 */
int uroce_connect(struct ibv_qp *qp, const char *address, uint16_t port);

/**
 * Stops listening, and rejects the requests that wait. Connections that were accepted go on.
 *
 * Call it before the context is closed.
 *
 * @param listener
 *   The listener.
 * @par Threads
 *   One thread at a time may make this group's calls on a context.
 */
void uroce_close_listener(struct uroce_listener *listener);

/** @} */

/**
 * @name Shared receive queues and XRC
 * @{
 */

/**
 * Creates a shared receive queue.
 *
 * @param pd
 *   The protection domain.
 * @param attr
 *   Its capacities, which are raised to what was allocated.
 * @return
 *   The SRQ; or NULL, with errno:
 *   - EINVAL: `max_wr` is 0, or a capacity is above its limit.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_srq *uroce_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr);

/**
 * Creates a basic SRQ or an XRC one.
 *
 * @param context
 *   The context.
 * @param attr
 *   As for uroce_create_srq(), with a PD. An XRC SRQ also needs an XRC domain and a CQ.
 * @return
 *   The SRQ; or NULL, with errno:
 *   - EOPNOTSUPP: the type is another, or `comp_mask` has an unknown bit.
 *   - EINVAL: an object that it needs is missing, or is another context's.
 *   - Any error of uroce_create_srq().
 * @par Threads
 *   Any thread.
 */
struct ibv_srq *uroce_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);

/**
 * Sets the limit of an SRQ, below which it raises IBV_EVENT_SRQ_LIMIT_REACHED.
 *
 * @param srq
 *   The SRQ.
 * @param attr
 *   The new `srq_limit`.
 * @param attr_mask
 *   IBV_SRQ_LIMIT, or 0 to change nothing.
 * @return
 *   0, or an errno:
 *   - EINVAL: the limit is above the SRQ's size, or the mask has another bit. An SRQ cannot be
 *     resized.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int attr_mask);

/**
 * Reads the capacities and the limit of an SRQ.
 *
 * @param srq
 *   The SRQ.
 * @param attr
 *   Receives them.
 * @return
 *   0, or a device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);

/**
 * Tells the number by which a peer's XRC requests name an SRQ.
 *
 * @param srq
 *   The SRQ.
 * @param srq_num
 *   Receives the number.
 * @return
 *   0.
 * @par Threads
 *   Any thread.
 */
int uroce_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num);

/**
 * Destroys an SRQ. It waits until each event that was taken for the SRQ has been acknowledged.
 *
 * @param srq
 *   The SRQ.
 * @return
 *   0, or an errno:
 *   - EBUSY: a QP still uses it.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the SRQ except to acknowledge its events.
 */
int uroce_destroy_srq(struct ibv_srq *srq);

/**
 * Creates an XRC domain, which is private to the context.
 *
 * @param context
 *   The context.
 * @param attr
 *   Ignored. Each call makes a new domain, whatever file this names.
 * @return
 *   The domain; or NULL, with errno:
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_xrcd *uroce_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);

/**
 * Destroys an XRC domain.
 *
 * @param xrcd
 *   The domain.
 * @return
 *   0, or an errno:
 *   - EBUSY: a QP or an SRQ still uses it.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the domain.
 */
int uroce_close_xrcd(struct ibv_xrcd *xrcd);

/** @} */

/**
 * @name Datagrams
 * @{
 */

/**
 * Creates an address handle. On a real network it waits until the next hop's MAC address is known.
 *
 * @param pd
 *   The protection domain.
 * @param attr
 *   The address vector. RoCE has no LIDs, so `is_global` must be set.
 * @return
 *   The address handle; or NULL, with errno:
 *   - EINVAL: `is_global` is not set, the port or the source GID does not exist, or the destination
 *     is zero.
 *   - ENETUNREACH: the port has no route to that GID.
 *   - EHOSTUNREACH: the next hop has not answered in three seconds, or the link is down.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
struct ibv_ah *uroce_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);

/**
 * Creates an address handle for the sender of a datagram.
 *
 * @param pd
 *   The protection domain.
 * @param wc
 *   The completion of the receive.
 * @param grh
 *   The first 40 bytes of the receive buffer.
 * @param port_num
 *   The port, which must be 1.
 * @return
 *   The address handle; or NULL, with errno:
 *   - EINVAL: the completion lacks IBV_WC_GRH.
 *   - ENOENT: the datagram was not sent to one of the port's addresses.
 *   - Any error of uroce_create_ah().
 * @par Threads
 *   Any thread.
 */
struct ibv_ah *uroce_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				       uint8_t port_num);

/**
 * Destroys an address handle.
 *
 * @param ah
 *   The address handle.
 * @return
 *   0, or a device error (see the top of this file).
 * @par Threads
 *   Any thread, when no other uses the address handle.
 */
int uroce_destroy_ah(struct ibv_ah *ah);

/**
 * Makes a UD QP receive what is sent to a multicast group.
 *
 * @param qp
 *   The QP.
 * @param gid
 *   The group.
 * @param lid
 *   Ignored.
 * @return
 *   0, or an errno:
 *   - EINVAL: the QP is not UD, or the GID is not a multicast address.
 *   - ENOMEM: a limit is reached, or there is no memory.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);

/**
 * Takes a QP out of a multicast group.
 *
 * @param qp
 *   The QP.
 * @param gid
 *   The group.
 * @param lid
 *   Ignored.
 * @return
 *   0, or an errno:
 *   - EINVAL: the QP is not in that group.
 *   - A device error (see the top of this file).
 * @par Threads
 *   Any thread.
 */
int uroce_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
