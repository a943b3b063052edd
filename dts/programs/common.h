/* SPDX-License-Identifier: BSD-3-Clause */

/* What the system tests' programs share. A helper that cannot do its work ends the program. */

#ifndef UROCE_DTS_COMMON_H
#define UROCE_DTS_COMMON_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DIM(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Jobs: common_job.c. */

/* Seconds. Only a hang takes this long. */
#define PATIENCE 60

#define TEXT_OF(number) #number
#define PLACE(line) __FILE__ ":" TEXT_OF(line) ": "
#define REQUIRE(condition) \
	(last_check = PLACE(__LINE__) #condition, \
	 (condition) ? (void)0 : fail(PLACE(__LINE__) "%s: %m", #condition))

/* The thread's latest REQUIRE, which is printed if the job hangs. */
extern _Thread_local const char *volatile last_check;
/* The word after the job's name on the command line, or "". */
extern const char *argument;

struct job {
	const char *name;
	void (*run)(void);
};

/* A main() that runs the job that the command line names. */
int run_job(int argc, char **argv, const struct job *jobs, size_t count);
/* Ends the program unless it is called again, or the job ends, within PATIENCE. */
void guard_against_hang(void);
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
/* The index of `word`, which must be among the names. */
size_t choose(const char *word, const char *const *names, size_t count);

/* Prints a line for the test at once. */
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
/* Waits for the test to send SIGUSR1. */
void await_test(void);
/* Runs a function in a child of fork(), which must come through it. */
void run_in_child(void (*run)(void));

double now(void);
void *map_pages(size_t size);
/* Bytes that differ with the seed, and have no short period. */
void fill(void *bytes, size_t size, uint32_t seed);
bool is_readable(int fd);
void await_readable(int fd);
void set_nonblocking(int fd);
/* Returns how many descriptors are open. The first `room` of them are put in `fds`. */
size_t list_descriptors(int *fds, size_t room);

/* Whether that thread of this process is asleep just now. */
bool is_sleeping(pid_t tid);

/* A call on a thread of its own. */
struct call {
	int (*run)(void);
	pthread_t thread;
	_Atomic pid_t tid;
	atomic_bool returned;
	int result, error;
};

void start_call(struct call *call);
/* Waits until the call has returned or has slept for a while, and says whether it sleeps. */
bool falls_asleep(struct call *call);
/* Returns the call's result, and sets errno as it did. */
int finish_call(struct call *call);

/* Verbs: common_verbs.c. */

#define ALL_RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define END_DEPTH 64
#define END_SIZE (128 * KIB)

/* A context with one RC QP, a CQ for both its queues, and END_SIZE registered bytes. */
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
};

struct path {
	enum ibv_mtu mtu; /* 0 for the port's */
	uint8_t timeout, retry_cnt, rd_atomic;
};

/* It outlasts any stall that a busy machine causes. */
extern const struct path patient_path;

struct request {
	enum ibv_wr_opcode opcode; /* an atomic adds 1 */
	uint32_t length;
	const struct ibv_mr *local, *remote;
	size_t local_offset, remote_offset;
	uint64_t wr_id;
	bool unsignalled;
};

/* Of the GID that QPs use. It starts as 0. */
extern int gid_index;

struct ibv_context *open_device(void);
struct end open_end(void);
/* On the daemon that PEER_SOCKET names, if it is set. */
struct end open_peer(void);
/* An end whose QP is connected to itself. */
struct end open_looped_end(void);
/* Destroys each object in turn. The memory stays mapped. */
void close_end(const struct end *end);

struct ibv_mr *register_memory(struct ibv_pd *pd, void *bytes, size_t size);
struct ibv_cq *create_cq(struct ibv_context *context, int cqe, struct ibv_comp_channel *channel);
struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth);
union ibv_gid gid_of(struct ibv_context *context);
/* Takes the QP to RTS. Both directions start at PSN 0. */
void connect_qp(struct ibv_qp *qp, union ibv_gid gid, uint32_t qp_num, const struct path *path);
void connect_qps(struct ibv_qp *one, struct ibv_qp *other, const struct path *path);

/* Returns what ibv_post_send() does. */
int post(struct ibv_qp *qp, const struct request *request);
void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset, uint32_t length,
		  uint64_t wr_id);
struct ibv_wc await_completion(struct ibv_cq *cq);
/* The next completion, which must be a success. */
struct ibv_wc await_success(struct ibv_cq *cq);
/* WRITEs the first half of a region to its second half, on a QP that is connected to itself. */
void check_write(struct ibv_qp *qp, const struct ibv_mr *mr);
/* Opens a context, has a completion's event in it, and closes it. */
void check_verbs(void);

/* Arms the CQ and makes a completion on it. Returns a QP to destroy before the CQ. */
struct ibv_qp *raise_cq_event(struct ibv_pd *pd, struct ibv_cq *cq);
struct ibv_srq *create_srq(struct ibv_pd *pd);
/* Returns a new QP, which has IBV_EVENT_QP_LAST_WQE_REACHED on its way. */
struct ibv_qp *raise_async_event(struct ibv_srq *srq, struct ibv_cq *cq);
/* Both take the next event and acknowledge it. */
struct ibv_cq *take_cq_event(struct ibv_comp_channel *channel);
struct ibv_qp *take_async_event(struct ibv_context *context);

/* The connection manager: common_cm.c. */

/* Where listeners are. It starts as 127.0.0.1. */
extern const char *cm_host;

struct connection {
	struct rdma_cm_id *client, *server;
};

/* `port` is in network byte order. */
struct sockaddr_in ipv4_address(const char *host, uint16_t port);
struct rdma_event_channel *create_event_channel(void);
struct rdma_cm_id *create_id(struct rdma_event_channel *channel);
/* Listens on a free port, and returns the id. */
struct rdma_cm_id *start_listening(struct rdma_cm_id *id, int backlog);
/* Starts to resolve the address, and returns the id. */
struct rdma_cm_id *start_resolving(struct rdma_cm_id *id, const char *host, uint16_t port,
				   int timeout_ms);
/* Takes the next event, which must be of that type and be acknowledged by the caller. */
struct rdma_cm_event *take_cm_event(struct rdma_event_channel *channel,
				    enum rdma_cm_event_type type);
/* The same, but acknowledges it and returns its id. */
struct rdma_cm_id *await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
void give_qp(struct rdma_cm_id *id);
/* Resolves the way to a port, gives the id a QP and sends its request. `param` may be NULL. */
struct rdma_cm_id *request_connection(struct rdma_cm_id *id, uint16_t port,
				      struct rdma_conn_param *param);
/* Accepts the listener's next request. */
struct rdma_cm_id *accept_request(struct rdma_cm_id *listener, struct rdma_conn_param *param);
/* The two ids must be on different channels. */
struct connection establish(struct rdma_cm_id *client, struct rdma_cm_id *listener);
/* SENDs each way. */
void check_connection(struct connection connection);
void disconnect(struct connection connection);
/* With its QP and CQ, if it has them. */
void destroy_id(struct rdma_cm_id *id);
/* Makes a connection on new channels, uses it, and destroys it all. */
void check_cm(void);
/* Returns once the messages that this program has sent so far have arrived. */
void await_cm_messages(void);

#endif
