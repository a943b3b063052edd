/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The daemon's inside. The control thread owns the clients and the connection manager, and does
 * whatever can block or take long. An lcore only makes passes, and runs short calls between them.
 *
 *   daemon.c    set-up, and the control thread's loop
 *   client.c    a connection's start and end
 *   command.c   a context's commands
 *   hold.c      what 'uroce run' asks for: --loss, --pcap, and whether there was traffic
 *   addresses.c following the kernel's addresses
 *   sysfs.c     the files that describe the device
 *   xrc_files.c who may share an XRC domain
 *   user.c      quotas
 *   lanes.h     the engines in programs
 *   lcore.c     an lcore's thread, and calls to it
 *   takeover.c  when a copy blocks an lcore
 *   tasks.c     work for other threads
 *   listener.c  the socket, and its lock file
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
#include "verbs/spin.h"

#define UROCE_OUT_OF_DESCRIPTORS "the daemon has no descriptor to spare: raise its 'ulimit -n'"
/*
 * A context is suspended while a copy waits for its program's memory: see takeover.c. At most this
 * many can be, since each keeps a thread and some mbufs.
 */
#define UROCE_MAX_SUSPENDED 64

struct uroce_client;
struct uroce_daemon;

/* Work for the control thread. A task is embedded in the structure that it works on. */
struct uroce_task {
	struct uroce_task *next;
	void (*run)(struct uroce_daemon *daemon, struct uroce_task *task);
};

/*
 * One of the engine's lcores, as the daemon runs it. One thread at a time does so, but after a
 * takeover it is a different thread.
 */
struct uroce_lcore {
	alignas(UROCE_CACHE_LINE) struct uroce_daemon *daemon;
	struct uroce_engine_lcore *engine_lcore;
	struct uroce_loop *loop;
	struct uroce_port_wire *wire;
	atomic_bool *asleep; /* in the status page */
	int sleep_epoll;     /* all that can end its sleep */
	int wake_fd;	     /* an eventfd in that set, for the daemon's own threads */
	/* These three decide between polling, yielding and sleeping. See lcore.c. */
	uint64_t worked_ns;
	uint64_t yielded_ns; /* when the last pass ended in a yield; else 0 */
	uint64_t no_yield_until_ns;
	struct uroce_task *mads; /* received in this pass, for the CM; the newest first */
	bool started;

	/* Counts the starts and ends of copies, so it is odd during one. See takeover.c. */
	_Atomic uint64_t copies;
	struct uroce_client *copying;
	_Atomic uint64_t blocked_copy; /* the latest that the watchdog has started a thread for */
	_Atomic pid_t thread;
	TAILQ_HEAD(, uroce_client) suspended; /* the oldest first */
	_Atomic unsigned int returning;	      /* how many of their threads wait to resume */
	/* The earliest time for that; 0 from a takeover until a thread returns. */
	uint64_t hand_back_ns;

	alignas(UROCE_CACHE_LINE) _Atomic(struct uroce_call *) call; /* from the control thread */
	sem_t called;						     /* posted when that has run */
	sem_t stopped;
};

struct uroce_user {
	struct uroce_quota quota;
	LIST_ENTRY(uroce_user) link;
	uid_t uid;
	unsigned int handshaking; /* connections that have sent no handshake yet */
	_Atomic unsigned int suspended;
};

struct uroce_daemon {
	const struct uroce_daemon_conf *conf;
	struct uroce_engine *engine;
	struct uroce_gsi *gsi;
	struct uroce_lanes *lanes; /* NULL if no engine can be in a program */
	struct uroce_status_page *status;
	int status_fd;
	int control_epoll; /* the data of a client's events is the client */
	int address_watch; /* readable when the kernel's addresses have changed; or -1 */
	int descriptor_limit;
	struct uroce_sysfs *sysfs;
	LIST_HEAD(, uroce_xrc_claim) xrc_claims;
	atomic_bool stopping;	/* tells the lcores and the watchdog */
	uint64_t now_ns;	/* the control thread's clock */
	struct uroce_spin spin; /* the control thread's, for commands and calls to lcores */

	struct uroce_resources resources;
	/* Kept until the daemon ends, because CM ids in time-wait refer to their quotas. */
	LIST_HEAD(, uroce_user) users;
	unsigned int client_count;
	LIST_HEAD(, uroce_client) clients;
	TAILQ_HEAD(, uroce_client) handshaking; /* the oldest first */
	TAILQ_HEAD(, uroce_client) waiting;	/* their command or close has yet to finish */
	/* The hold whose --pcap is being written; or NULL. */
	struct uroce_client *capturing;
	struct uroce_capture *capture;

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

/* The state of a suspended context: its unfinished batch, and the thread that was running it. */
struct uroce_suspension {
	uint64_t copy; /* the lcore's `copies` during this client's latest copy */
	TAILQ_ENTRY(uroce_client) link;
	atomic_bool has_returned;
	sem_t resumed;
	struct uroce_suspended_batch batch;
	struct uroce_tx_mbufs buffers;
};

/* What the control thread has prepared, so that a command makes no system call on its lcore. */
struct uroce_prepared {
	void *arena;
	int arena_fd;
	uint64_t arena_size;	    /* while `arena` is NULL, the size that is needed */
	int socket, program_socket; /* or -1 */
	struct uroce_path path;
	struct uroce_failure no_path;
	/* What the command has released, for the control thread to free. */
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
	TAILQ_ENTRY(uroce_client) queue_link; /* in `handshaking` or `waiting` */
	int socket;
	int wake_fd;
	enum {
		UROCE_CLIENT_HANDSHAKING,
		UROCE_CLIENT_PROBING, /* a background thread is probing its memory */
		UROCE_CLIENT_HOLD,
		UROCE_CLIENT_SYSFS,
		UROCE_CLIENT_MONITOR,
		UROCE_CLIENT_CONTEXT,
		UROCE_CLIENT_LANE,
	} kind;
	struct uroce_program_lane *lane; /* for that kind */
	bool is_in_program;		 /* a context that has only its connections here */
	bool is_waiting;
	bool disconnected;		/* so its context is closed without a command */
	uint64_t handshake_deadline_ns; /* it is dropped then, if it has sent nothing */
	unsigned int descriptors; /* charged for the connection itself; 0 until it is admitted */
	unsigned int sockets;	  /* that its event queues have */
	double loss;		  /* the chance of loss that its hold asks for */
	/* What it has done so far. For a hold, what the ended clients of its run did. */
	struct uroce_run_report activity;

	struct uroce_handshake handshake;
	struct uroce_failure unreachable; /* what the probe of its memory found */
	struct uroce_command command;
	struct uroce_command_reply_message reply_message;
	struct uroce_fds fds; /* that came with the handshake, or will go with the reply */
	struct uroce_prepared prepared;
	struct uroce_suspension suspension;
	struct uroce_foreign_mem mem;
};

/* client.c */

/* Takes ownership of `socket`. */
void uroce_client_accept(struct uroce_daemon *daemon, int socket);
/* Tells a program that there is no descriptor for it, and closes `socket`. */
void uroce_client_refuse(int socket);
/* Serves one message. A client that has disconnected, or sends a malformed message, is dropped. */
void uroce_client_serve(struct uroce_client *client);
/* Frees the client and its objects, at once or over the next calls of uroce_clients_advance(). */
void uroce_client_drop(struct uroce_client *client);
/*
 * Takes each waiting client a step further, and drops those whose handshake is overdue. Returns
 * when it should next be called.
 */
uint64_t uroce_clients_advance(struct uroce_daemon *daemon);

/* command.c */

enum uroce_progress {
	UROCE_FINISHED,
	UROCE_IN_PROGRESS, /* it can be taken further at once */
	UROCE_BUSY,	   /* the context has doorbells that must be taken first */
	UROCE_SUSPENDED,   /* the control thread is woken when the context resumes */
};

extern const struct uroce_process_ops uroce_client_process_ops;

/* Takes `client->command` as far as it can go now. Once it has finished, the reply is ready. */
enum uroce_progress uroce_command_run(struct uroce_client *client);
/* Unmaps the client's shared blocks. Its context has been closed. */
void uroce_command_unshare_all(struct uroce_client *client);

/* hold.c */

/* Takes ownership of the descriptors that it uses. Returns 0, or an errno with a reason. */
int uroce_hold_begin(struct uroce_client *client);
/* Serves its socket. Returns false if the client is to be dropped. */
bool uroce_hold_serve(struct uroce_client *client);
/* For any client that is ending. */
void uroce_hold_end(struct uroce_client *client);

/* addresses.c */

/* Before the lcores start. Returns 0, or an errno with a reason. */
int uroce_addresses_start(struct uroce_daemon *daemon);
/* When `address_watch` is readable. */
void uroce_addresses_follow(struct uroce_daemon *daemon);

/* sysfs.c */

/* No file is made until a program looks for one. Returns 0, or an errno with a reason. */
int uroce_sysfs_open(struct uroce_daemon *daemon, const char *socket_path);
/* Brings the files up to date. Returns their directory, which stays ours; or -1, with a reason. */
int uroce_sysfs_update(struct uroce_daemon *daemon, bool with_counters);
/* Keeps the counters fresh for programs that hold them open. Returns when to call it again. */
uint64_t uroce_sysfs_advance(struct uroce_daemon *daemon);
void uroce_sysfs_close(struct uroce_daemon *daemon);

/* xrc_files.c */

/* Executes `client->command`. Returns 0, or an errno with a reason. */
int uroce_xrc_file_command(struct uroce_client *client);
void uroce_xrc_files_release(struct uroce_client *client);

/* user.c */

void uroce_users_init(struct uroce_daemon *daemon);
/* Creates the user on first use. Returns NULL if there is no memory. */
struct uroce_user *uroce_user_of(struct uroce_daemon *daemon, uid_t uid);

/* lcore.c */

/* Starts a thread for each of the engine's lcores. Returns 0, or an errno with a reason. */
int uroce_lcores_start(struct uroce_daemon *daemon);
void uroce_lcores_stop(struct uroce_daemon *daemon);
/* Starts a thread on the lcore's CPUs, to run routine(lcore). Returns 0 or an errno. */
int uroce_lcore_spawn(struct uroce_lcore *lcore, void *(*routine)(void *lcore));
/* Runs the lcore on the calling thread, until the daemon stops or the lcore is handed back. */
void uroce_lcore_run(struct uroce_lcore *lcore);
void uroce_lcore_wake(struct uroce_lcore *lcore);
/*
 * For the control thread: has `run` called between two passes, and waits for that. Unlike
 * uroce_loop_call(), it never times out, and the pass before it has taken the program's doorbells.
 */
void uroce_lcore_call(struct uroce_lcore *lcore, uroce_call_fn *run, void *arg);

/* takeover.c */

extern const struct uroce_copy_hooks uroce_client_copy_hooks;

int uroce_watchdog_start(struct uroce_daemon *daemon);
void uroce_watchdog_stop(struct uroce_daemon *daemon);
/*
 * Between passes: gives the lcore back to a thread whose copy has returned, if one waits. Returns
 * true if it did, and the caller must then stop using the lcore.
 */
bool uroce_lcore_hand_back(struct uroce_lcore *lcore);

/* tasks.c */

/* Has the control thread run a list of tasks, whose head is `newest`. Any thread may call. */
void uroce_tasks_post(struct uroce_daemon *daemon, struct uroce_task *newest);
void uroce_tasks_run(struct uroce_daemon *daemon);
/* Runs `routine` on a thread of its own. Returns 0 or an errno. */
int uroce_background_start(void *(*routine)(void *arg), void *arg);
/* munmap() and close(), on such a thread if they may take long. */
void uroce_background_unmap(void *base, uint64_t size);
void uroce_background_close(struct uroce_fds *fds);

#endif
