/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The daemon's inside. The control thread owns the clients and the connection manager, and does
 * whatever can block or take long. An lcore only makes passes, and runs short calls between them.
 *
 *   daemon.c    set-up, and the control thread's loop
 *   client.c    a connection's start and end
 *   command.c   a context's commands
 *   lease.c     --loss and --pcap
 *   user.c      quotas
 *   lcore.c     an lcore's loop, and calls to it
 *   takeover.c  when a copy blocks an lcore
 *   tasks.c     work for other threads
 */

#ifndef UROCE_DAEMON_DAEMON_PVT_H
#define UROCE_DAEMON_DAEMON_PVT_H

#include <sched.h>
#include <semaphore.h>

#include "daemon/daemon.h"
#include "device/gsi.h"
#include "engine/engine.h"
#include "host/foreign.h"
#include "loop/call.h"
#include "verbs/ipc.h"

#define UROCE_OUT_OF_DESCRIPTORS "the daemon has no descriptor to spare: raise its 'ulimit -n'"
/* Contexts that can wait for their programs' memory at once. Each keeps a thread and some mbufs. */
#define UROCE_MAX_SUSPENDED 64

struct uroce_client;
struct uroce_daemon;

/* Work for the control thread. It is a member of whatever it works on. */
struct uroce_task {
	struct uroce_task *next;
	void (*run)(struct uroce_daemon *daemon, struct uroce_task *task);
};

/* One worker of the engine. One thread at a time runs it, though not always the same thread. */
struct uroce_lcore {
	alignas(UROCE_CACHE_LINE) struct uroce_daemon *daemon;
	struct uroce_engine_lcore *engine_lcore;
	struct uroce_loop *loop;
	struct uroce_port_wire *wire;
	uint64_t worked_ns;
	uint64_t yielded_ns; /* when the last pass ended in a yield; else 0 */
	uint64_t no_yield_until_ns;
	struct uroce_task *mads; /* messages of this pass for the CM, the newest first */
	bool started;

	/* Counts the starts and ends of copies, so it is odd during one. See takeover.c. */
	_Atomic uint64_t copies;
	struct uroce_client *copying;
	_Atomic uint64_t blocked_copy; /* the latest that the watchdog has started a thread for */
	_Atomic pid_t thread;
	TAILQ_HEAD(, uroce_client) suspended; /* the oldest first */
	_Atomic unsigned int returning; /* how many of their threads wait to have the lcore back */
	uint64_t hand_back_ns; /* not before this; 0 from a takeover until a thread returns */

	alignas(UROCE_CACHE_LINE) _Atomic(struct uroce_call *) call; /* from the control thread */
	sem_t called;						     /* posted when that has run */
	sem_t stopped;
};

struct uroce_user {
	struct uroce_quota quota;
	LIST_ENTRY(uroce_user) link;
	uid_t uid;
	unsigned int handshaking; /* connections that have not said hello */
	_Atomic unsigned int suspended;
};

struct uroce_daemon {
	const struct uroce_daemon_conf *conf;
	struct uroce_engine *engine;
	struct uroce_gsi *gsi;
	struct uroce_status_page *status;
	int status_fd;
	int control_epoll; /* a client is the data of its socket's events */
	int sleep_epoll;   /* of what ends an lcore's sleep */
	int wake_fd;	   /* an eventfd in that set, for the daemon's own threads */
	int descriptor_limit;
	atomic_bool stopping; /* tells the lcores and the watchdog */
	uint64_t now_ns;      /* the control thread's clock */

	struct uroce_resources resources;
	LIST_HEAD(, uroce_user) users; /* never freed, as ids in time-wait refer to their quotas */
	unsigned int client_count;
	LIST_HEAD(, uroce_client) clients;
	TAILQ_HEAD(, uroce_client) handshaking; /* the oldest first */
	TAILQ_HEAD(, uroce_client) waiting;	/* whose command or end could not be finished yet */
	struct uroce_client *capturing;

	int tasks_fd; /* an eventfd that wakes the control thread */
	_Atomic(struct uroce_task *) tasks;
	_Atomic unsigned int mads_waiting;

	pthread_t watchdog;
	bool has_watchdog;
	atomic_bool watchdog_sleeps;
	sem_t watchdog_wake;
	_Atomic unsigned int suspended;
	struct uroce_lcore lcores[UROCE_MAX_LANES];
};

/* A batch, and the thread that was running it, while they wait for a program's memory. */
struct uroce_suspension {
	uint64_t copy; /* the lcore's count during the client's latest copy */
	TAILQ_ENTRY(uroce_client) link;
	atomic_bool has_returned;
	sem_t resumed;
	struct uroce_suspended_batch batch;
	struct uroce_tx_mbufs buffers;
};

/* What the control thread has made ready, so that the command calls no system on its lcore. */
struct uroce_prepared {
	void *arena;
	int arena_fd;
	uint64_t arena_size;	    /* with no arena: the size that the command has asked for */
	int socket, program_socket; /* or -1 */
	struct uroce_path path;
	struct uroce_failure no_path;
	/* What the command has let go of. */
	unsigned int unmap_count;
	struct uroce_mapping {
		void *base;
		uint64_t size;
	} unmap[UROCE_MAX_ARENAS];
	int closed_socket; /* or -1 */
};

struct uroce_client {
	struct uroce_process process;
	struct uroce_task task;
	struct uroce_daemon *daemon;
	struct uroce_user *user;
	struct uroce_lcore *lcore;
	LIST_ENTRY(uroce_client) link;
	TAILQ_ENTRY(uroce_client) queue_link; /* among the silent or the waiting */
	int socket;
	int wake_fd;
	enum {
		UROCE_CLIENT_HANDSHAKING,
		UROCE_CLIENT_PROBING, /* a background thread has it */
		UROCE_CLIENT_LEASE,
		UROCE_CLIENT_MONITOR,
		UROCE_CLIENT_CONTEXT,
	} kind;
	bool is_waiting;
	bool disconnected;		/* so its context is being closed with no command */
	uint64_t handshake_deadline_ns; /* when it is dropped, if it has still said nothing */
	unsigned int descriptors; /* charged for the connection itself; 0 until it is admitted */
	unsigned int sockets;	  /* of its queues of events */
	double loss;		  /* that its lease asks for */

	struct uroce_handshake handshake;
	struct uroce_failure unreachable; /* what the probe of its memory found */
	struct uroce_command command;
	struct uroce_command_reply_message reply_message;
	struct uroce_fds fds; /* that came with the hello, or are to go with the answer */
	struct uroce_prepared prepared;
	struct uroce_suspension suspension;
	struct uroce_foreign_mem mem;
};

/* client.c */

/* Takes over `socket`. */
void uroce_client_accept(struct uroce_daemon *daemon, int socket);
/* Tells a program that there is no descriptor for it, and closes `socket`. */
void uroce_client_refuse(int socket);
/* Serves one message. A client that has gone, or makes no sense, is dropped. */
void uroce_client_serve(struct uroce_client *client);
/* Frees all that it had: at once, or over the next calls of uroce_clients_advance(). */
void uroce_client_drop(struct uroce_client *client);
/* Takes the waiting clients a step further, and drops the long silent. Returns when to call again.
 */
uint64_t uroce_clients_advance(struct uroce_daemon *daemon);

/* command.c */

enum uroce_progress {
	UROCE_FINISHED,
	UROCE_IN_PROGRESS, /* it can be taken further at once */
	UROCE_BUSY,	   /* the context has doorbells left to answer */
	UROCE_SUSPENDED,   /* the control thread is woken when that ends */
};

extern const struct uroce_process_ops uroce_client_process_ops;

/* Takes `client->command` as far as it can go now. Once it has finished, the answer is ready. */
enum uroce_progress uroce_command_run(struct uroce_client *client);
/* Unmaps the client's shared blocks. Its context has been closed. */
void uroce_command_unshare_all(struct uroce_client *client);

/* lease.c */

/* Takes over the descriptors that it uses. Returns 0, or an errno with a reason. */
int uroce_lease_begin(struct uroce_client *client);
void uroce_lease_end(struct uroce_client *client);

/* user.c */

void uroce_users_init(struct uroce_daemon *daemon);
/* Made on first use. NULL if there is no memory. */
struct uroce_user *uroce_user_of(struct uroce_daemon *daemon, uid_t uid);

/* lcore.c */

/* Starts a thread for each of the engine's workers. Returns 0, or an errno with a reason. */
int uroce_lcores_start(struct uroce_daemon *daemon);
void uroce_lcores_stop(struct uroce_daemon *daemon);
/* Starts a thread on the lcore's CPUs, which runs `routine` with the lcore. Returns 0 or an errno.
 */
int uroce_lcore_spawn(struct uroce_lcore *lcore, void *(*routine)(void *lcore));
/* Makes the calling thread the lcore's, until the daemon stops or another thread has it back. */
void uroce_lcore_run(struct uroce_lcore *lcore);
void uroce_lcore_wake(struct uroce_lcore *lcore);
/* For the control thread: has `run` called between two passes, and waits for that. */
void uroce_lcore_call(struct uroce_lcore *lcore, uroce_call_fn *run, void *arg);

/* takeover.c */

extern const struct uroce_copy_hooks uroce_client_copy_hooks;

int uroce_watchdog_start(struct uroce_daemon *daemon);
void uroce_watchdog_stop(struct uroce_daemon *daemon);
/* Between passes: gives the lcore to a thread that waits for it. If so, the caller must leave. */
bool uroce_lcore_hand_back(struct uroce_lcore *lcore);

/* tasks.c */

/* From any thread: has the control thread run a chain of tasks, of which `newest` is the head. */
void uroce_tasks_post(struct uroce_daemon *daemon, struct uroce_task *newest);
void uroce_tasks_run(struct uroce_daemon *daemon);
/* Runs `routine` on a thread of its own. Returns 0 or an errno. */
int uroce_background_start(void *(*routine)(void *arg), void *arg);
/* These two leave what may take long to such a thread. */
void uroce_background_unmap(void *base, uint64_t size);
void uroce_background_close(struct uroce_fds *fds);

#endif
