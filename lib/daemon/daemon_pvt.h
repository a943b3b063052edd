/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The daemon's inside. The control thread owns the clients and the connection manager, and does
 * whatever can block or take long. An lcore only makes passes, and runs short calls between them.
 *
 *   daemon.c    set-up, and the control thread's loop
 *   port.c      an engine for each port, and its pipeline
 *   tenant.c    who shares a port, each with a socket and a connection manager
 *   admin.h     what an operator changes while it runs
 *   lab.c       the switch between a lab's hosts
 *   subnet.h    an InfiniBand subnet, and its MADs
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
 *   listener.c  a socket, and its lock file
 */

#ifndef UROCE_DAEMON_DAEMON_PVT_H
#define UROCE_DAEMON_DAEMON_PVT_H

#include <sched.h>
#include <semaphore.h>

#include "daemon/daemon.h"
#include "daemon/listener.h"
#include "device/gsi.h"
#include "device/vf.h"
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
/* On their way from the lcores to the control thread. */
#define UROCE_MAX_MADS_WAITING 16384

#define UROCE_NO_SUCH_DEVICE "there is no uroce%u: the daemon's devices number %u"

/* The data of an event in the control thread's epoll set, unless that is a client. */
enum {
	UROCE_EVENT_TASKS,
	UROCE_EVENT_SIGNAL,
	UROCE_EVENT_ADDRESSES, /* plus the port's number */
	UROCE_EVENT_LISTENER =
		UROCE_EVENT_ADDRESSES + UROCE_MAX_DEVICES,	       /* plus the tenant's index */
	UROCE_EVENT_CLIENT = UROCE_EVENT_LISTENER + UROCE_MAX_TENANTS, /* no pointer is lower */
};

struct uroce_client;
struct uroce_daemon;
struct uroce_tenant;

/* Work for the control thread. A task is embedded in the structure that it works on. */
struct uroce_task {
	struct uroce_task *next;
	void (*run)(struct uroce_daemon *daemon, struct uroce_task *task);
};

/*
 * One of an engine's lcores, as the daemon runs it. One thread at a time does so, but after a
 * takeover it is a different thread.
 */
struct uroce_lcore {
	alignas(UROCE_CACHE_LINE) struct uroce_daemon *daemon;
	struct uroce_daemon_port *port;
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
	alignas(UROCE_CACHE_LINE) struct uroce_loop_pipeline pipeline;
};

struct uroce_user {
	struct uroce_quota quota;
	LIST_ENTRY(uroce_user) link;
	uid_t uid;
	unsigned int handshaking; /* connections that have sent no handshake yet */
	_Atomic unsigned int suspended;
};

struct uroce_daemon_port {
	struct uroce_daemon *daemon;
	uint32_t number;
	struct uroce_engine *engine;
	struct uroce_lcore *lcores;	    /* its part of the daemon's */
	struct uroce_lanes *lanes;	    /* NULL if no engine can ever be in a program */
	struct uroce_lab *lab;		    /* or NULL */
	struct uroce_daemon_subnet *subnet; /* on InfiniBand, in place of `lab`; else NULL */
	struct uroce_pipeline *pipeline;    /* or NULL */
	struct uroce_status_page *status;
	int status_fd;
	int address_watch; /* readable when the kernel's addresses have changed; or -1 */
	unsigned int vf_count;
	struct uroce_tenant_device *devices[UROCE_MAX_TENANTS]; /* by the tenant's index */
};

/* A device as a tenant's programs see it. */
struct uroce_tenant_device {
	struct uroce_tenant *tenant;
	struct uroce_daemon_port *port;
	const struct uroce_device_conf *conf; /* the VF's, or the port's own */
	struct uroce_vf *vf;		      /* NULL for the first tenant */
	struct uroce_port_vf on_port;
	uint64_t instance; /* as in struct uroce_device_offer */
};

struct uroce_tenant {
	struct uroce_daemon *daemon;
	LIST_ENTRY(uroce_tenant) link;
	uint32_t index;
	struct uroce_tenant_conf conf;
	struct uroce_listener listener;
	bool is_closed; /* its socket has gone, and its clients are being dropped */
	struct uroce_gsi *gsi;
	struct uroce_sysfs *sysfs;
	struct uroce_user user; /* all of its users count as this one, except in the first tenant */
	unsigned int client_count;
	uint32_t device_count;
	struct uroce_tenant_device devices[UROCE_MAX_DEVICES];
};

struct uroce_daemon {
	const struct uroce_daemon_conf *conf;
	unsigned int port_count;
	struct uroce_daemon_port ports[UROCE_MAX_DEVICES];
	LIST_HEAD(, uroce_tenant) tenants;
	struct uroce_tenant *tenants_by_index[UROCE_MAX_TENANTS];
	int control_epoll;
	int descriptor_limit;
	uint32_t first_uverbs; /* the first index that no RNIC has */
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
	unsigned int lcore_count;
	struct uroce_lcore lcores[UROCE_MAX_LANES]; /* of all ports */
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
	struct uroce_tenant *tenant;
	struct uroce_user *user;
	/* These two follow from its handshake. */
	const struct uroce_tenant_device *device;
	struct uroce_daemon_port *port;
	struct uroce_lcore *lcore;
	LIST_ENTRY(uroce_client) link;
	TAILQ_ENTRY(uroce_client) queue_link; /* in `handshaking` or `waiting` */
	int socket;
	int wake_fd;
	int mad_socket; /* on which libibumad gets its messages; or -1 */
	enum {
		UROCE_CLIENT_HANDSHAKING,
		UROCE_CLIENT_PROBING, /* a background thread is probing its memory */
		UROCE_CLIENT_HOLD,
		UROCE_CLIENT_SYSFS,
		UROCE_CLIENT_MONITOR,
		UROCE_CLIENT_CONTEXT,
		UROCE_CLIENT_LANE,
		UROCE_CLIENT_ADMIN,
		UROCE_CLIENT_UMAD,
	} kind;
	const struct uroce_tenant *removing; /* it waits for that one's end; or NULL */
	struct uroce_program_lane *lane;     /* for that kind */
	bool is_in_program;		     /* a context that has only its connections here */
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

/* daemon.c */

/* Has the control thread see that event whenever `fd` is readable. */
bool uroce_daemon_watch(struct uroce_daemon *daemon, int fd, unsigned int event);

/* port.c */

/* Starts the next port's engine, but not its lcores. Returns 0, or an errno with a reason. */
int uroce_port_start(struct uroce_daemon *daemon);
/* Its lcores have stopped. Returns 0, or an errno with a reason. */
int uroce_port_stop(struct uroce_daemon_port *port);
/* uroce_lcore_call(), for each of the port's lcores in turn. */
void uroce_port_call(struct uroce_daemon_port *port, uroce_call_fn *run, void *arg);
/* The device on the port that has that address on that VLAN; or NULL. */
const struct uroce_tenant_device *uroce_port_find_address(const struct uroce_daemon_port *port,
							  const struct uroce_address *address);
/* Whether a new context's engine may be in its program. Outside a lab, it would bypass any rules.
 */
bool uroce_port_allows_lanes(const struct uroce_daemon_port *port);
/* Takes `pipeline` over, which may be NULL, and destroys the one before. */
void uroce_port_set_pipeline(struct uroce_daemon_port *port, struct uroce_pipeline *pipeline);

/* tenant.c. Those that return int give 0, or an errno with a reason. */

int uroce_tenant_add_first(struct uroce_daemon *daemon, const struct uroce_listener *listener);
/* The lcores must be running. */
int uroce_tenant_add(struct uroce_daemon *daemon, const struct uroce_tenant_conf *conf);
/* Removes its socket. uroce_tenants_advance() then drops its clients, and frees any but the first.
 */
void uroce_tenant_close(struct uroce_tenant *tenant, bool on_purpose);
/* The same by name. The client gets its reply once the tenant has gone. */
int uroce_tenant_remove(struct uroce_client *remover, const char *name);
/* It has no clients, and no lane has its VFs. */
void uroce_tenant_free(struct uroce_tenant *tenant);
/* The first comes before a round of events, and the second after. It returns its next deadline. */
void uroce_tenants_set_time(struct uroce_daemon *daemon);
uint64_t uroce_tenants_advance(struct uroce_daemon *daemon);

/* admin.c */

/* Returns 0 if the client may change the daemon; or an errno with a reason. */
int uroce_admin_begin(const struct uroce_client *client);
/* Serves its socket. Returns false if the client is to be dropped. */
bool uroce_admin_serve(struct uroce_client *client);
/* As UROCE_ADMIN_LOAD. Returns 0, or an errno with a reason. */
int uroce_pipelines_load(struct uroce_daemon *daemon, uint32_t device,
			 const struct uroce_pipeline_code *code);

/* lab.c, which says what thread each is for. Those that return int give 0, or an errno. */

int uroce_lab_open(struct uroce_daemon_port *port);
void uroce_lab_close(struct uroce_daemon_port *port);
int uroce_lab_set_link(struct uroce_daemon_port *port, unsigned int from, unsigned int to,
		       const struct uroce_lab_link *conf);
void uroce_lab_set_stage(struct uroce_daemon_port *port, struct uroce_stage *stage);
/* Tells every lane which hosts it reaches directly, and whether its own link is up. */
void uroce_lab_publish(struct uroce_daemon_port *port);
uint64_t uroce_lab_deadline(const struct uroce_daemon_port *port);

/* subnet.c: the same for InfiniBand. */

int uroce_daemon_subnet_open(struct uroce_daemon_port *port);
void uroce_daemon_subnet_close(struct uroce_daemon_port *port);
int uroce_daemon_subnet_set_link(struct uroce_daemon_port *port, unsigned int from, unsigned int to,
				 const struct uroce_lab_link *link);
uint64_t uroce_daemon_subnet_deadline(const struct uroce_daemon_port *port);

/* umad.c. The first two return false if the client is to be dropped. */

bool uroce_umad_welcome(struct uroce_client *client);
bool uroce_umad_serve(struct uroce_client *client);
/* For any client that is ending. */
void uroce_umad_end(struct uroce_client *client);
/* Fires the timers of the tenant's agents. Returns when to call it again. */
uint64_t uroce_umad_advance(const struct uroce_tenant *tenant);
/* The `send_by_lid` of a tenant's GSI. */
void uroce_umad_send_for_cm(void *tenant, uint32_t device, uint16_t dlid, uint8_t sl,
			    const uint8_t bytes[UROCE_MAD_LEN]);

/* client.c */

/* Takes ownership of `socket`. */
void uroce_client_accept(struct uroce_tenant *tenant, int socket);
/* Sends `error` with this thread's latest reason. Returns whether it was 0, and was sent. */
bool uroce_client_reply(struct uroce_client *client, int error, const struct uroce_fds *fds);
/* Drops those of the tenant's clients that can be. Returns whether there were any. */
bool uroce_clients_drop(struct uroce_tenant *tenant);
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
int uroce_addresses_start(struct uroce_daemon_port *port);
/* When `address_watch` is readable. */
void uroce_addresses_follow(struct uroce_daemon_port *port);

/* sysfs.c */

/* No file is made until a program looks for one. Returns 0, or an errno with a reason. */
int uroce_sysfs_open(struct uroce_tenant *tenant);
/* Brings the files up to date. Returns their directory, which stays ours; or -1, with a reason. */
int uroce_sysfs_update(struct uroce_tenant *tenant, bool with_counters);
/* Keeps the counters fresh for programs that hold them open. Returns when to call it again. */
uint64_t uroce_sysfs_advance(struct uroce_tenant *tenant);
void uroce_sysfs_close(struct uroce_tenant *tenant);

/* xrc_files.c */

/* Executes `client->command`. Returns 0, or an errno with a reason. */
int uroce_xrc_file_command(struct uroce_client *client);
void uroce_xrc_files_release(struct uroce_client *client);

/* user.c */

void uroce_users_init(struct uroce_daemon *daemon);
/* Creates the user on first use. Returns NULL if there is no memory. */
struct uroce_user *uroce_user_of(struct uroce_tenant *tenant, uid_t uid);

/* lcore.c */

/* Starts a thread for each of the ports' lcores. Returns 0, or an errno with a reason. */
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
