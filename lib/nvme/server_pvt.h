/* SPDX-License-Identifier: BSD-3-Clause */

/*
 *   server.c      the workers, and their polling
 *   listener.c    the connection manager's side of each queue, on the first worker
 *   connection.c  a queue's QP and buffers, from its start to its end
 *   exchange.c    the data path: from a capsule to its response
 */

#ifndef UROCE_NVME_SERVER_PVT_H
#define UROCE_NVME_SERVER_PVT_H

#include <pthread.h>

#include "conn/pool.h"
#include "conn/qp.h"
#include "fabric/cm.h"
#include "nvme/server.h"

#define NVME_POOL_SIZE (64 << 20)
/* A host that stops taking its data can hold up only this much of a worker's pool. */
#define NVME_CONTROLLER_BYTES (16 << 20)

/* A host's request for a connection, as the listener and a worker share it, under the lock. */
struct nvme_arrival {
	enum {
		NVME_ARRIVED, /* the worker has yet to make a QP */
		NVME_READY,   /* the listener has yet to accept */
		NVME_ACCEPTED,
		NVME_ENDED, /* the worker has let go; the listener is to free it */
	} state;
	bool was_accepted;
	bool host_has_left;
	struct nvme_worker *worker;
	struct nvme_connection *connection;
	struct rdma_cm_id *id;
	struct nvme_queue queue; /* what the connection's starts as */
	char host_address[INET6_ADDRSTRLEN];
	struct rdma_conn_param param;
	struct fabric_qp_steps steps;
	LIST_ENTRY(nvme_arrival) link;
};

struct nvme_server {
	struct nvme_target *target;
	nvme_log_fn *log;
	/* It is held for a few steps, and never across a call that can wait. */
	pthread_mutex_t lock;
	LIST_HEAD(, nvme_arrival) arrivals;
	unsigned int worker_count;
	struct nvme_worker *workers[NVME_MAX_WORKERS];
};

/* One receive buffer, and the command in it until the host has its response. */
struct nvme_exchange {
	struct nvme_request request;
	struct nvme_connection *connection;
	uint8_t *capsule;
	struct conn_buffer buffer;
	uint32_t *account; /* of its controller, which `buffer` is charged to; or NULL */
	uint64_t start_ns;
	unsigned int wr_count; /* of the response and its data, that have yet to complete */
	STAILQ_ENTRY(nvme_exchange) link;
	struct conn_wr data_wr, response_wr;
};

struct nvme_connection {
	struct nvme_queue queue;
	struct nvme_worker *worker;
	struct conn_qp *qp; /* NULL once it has been closed */
	uint32_t receive_key;
	unsigned int running;		      /* exchanges that hold a command */
	uint32_t buffered;		      /* their bytes of the pool */
	STAILQ_HEAD(, nvme_exchange) starved; /* waiting for the pool */
	TAILQ_ENTRY(nvme_connection) starved_link;

	struct nvme_arrival *arrival; /* NULL once it has been closed */
	char host_address[INET6_ADDRSTRLEN];
	struct uroce_pages pages;
	uint64_t check_ns;  /* when it must have sent its Connect; then, when to probe its host */
	uint64_t completed; /* of its QP's WRs, at the latest tick */
	unsigned int stalled_ticks; /* in a row, with WRs that do not complete */
	unsigned int idle_ticks;    /* since it was closed and its last exchange ended */
	LIST_ENTRY(nvme_connection) link;
	uint32_t exchange_count;
	struct nvme_exchange exchanges[];
};

struct nvme_worker {
	struct nvme_server *server;
	unsigned int index;
	struct uroce_fabric *fabric;
	struct nvme_disk_queue *disks;
	unsigned int disk_ios; /* submitted, and not completed */
	struct conn_group group;
	struct ibv_cq *recv_cq;
	struct ibv_comp_channel *channel;
	struct conn_pool pool;
	TAILQ_HEAD(, nvme_connection) starved;
	uint32_t buffered; /* bytes of the pool */
	bool pool_has_changed;
	uint64_t now_ns, tick_ns, listen_ns;
	struct fabric_cm *cm; /* only the first has one */
	LIST_HEAD(, nvme_connection) connections;
	uint32_t free_exchanges; /* that its CQs have room for */
	unsigned int memory_count;
	struct ibv_mr *memories[NVME_MAX_NAMESPACES]; /* of the namespaces in memory */

	_Atomic bool has_news;	     /* an arrival has changed */
	unsigned int io_queue_count; /* under the lock */
};

/* server.c */
uroce_printf(2) void uroce_nvme_log(const struct nvme_server *server, const char *format, ...);
/* Under the lock. */
void uroce_nvme_worker_notify(struct nvme_worker *worker);

/* listener.c. The first returns as uroce_nvme_worker_poll(). */
int uroce_nvme_listener_poll(struct nvme_worker *first);
void uroce_nvme_listener_follow_workers(struct nvme_worker *first);

/* connection.c */
void uroce_nvme_connections_follow_listener(struct nvme_worker *worker);
/* `cqs_are_empty` says that no completion of a QP that has been destroyed can still come. */
void uroce_nvme_connections_tick(struct nvme_worker *worker, bool cqs_are_empty);
/* Does nothing if it is closed. `reason` goes to the log, unless it is NULL. */
void uroce_nvme_connection_close(struct nvme_connection *connection, const char *reason);
void uroce_nvme_connection_free(struct nvme_connection *connection);

/* exchange.c */
void uroce_nvme_exchange_init(struct nvme_exchange *exchange, struct nvme_connection *connection,
			      uint8_t *capsule, struct nvme_completion *completion);
void uroce_nvme_exchange_post(struct nvme_exchange *exchange);
void uroce_nvme_exchange_receive(const struct ibv_wc *wc);
void uroce_nvme_exchange_resume(struct nvme_io *io);
/* Gives buffers to the exchanges that wait for one, or ends those of closed connections. */
void uroce_nvme_feed_starved(struct nvme_worker *worker);

#endif
