/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The parts of 'uroce lab'. A lab is a tree of processes:
 *
 *   the keeper        outside the lab: 'uroce lab run' itself, or what 'uroce lab up' leaves
 *     the supervisor  process 1 of the lab's PID namespace. It has the bridges, and takes requests
 *       the daemon    a port for each rail, and a tenant for each host
 *       a host's init process 1 of the host's own namespaces, which starts its programs
 *
 * The supervisor ends when its socket to the keeper does, and the kernel then kills the rest. The
 * lab's files are in a tmpfs of its own. So even kill -9 leaves nothing behind.
 *
 *   keeper.c      starting and finding a lab
 *   supervisor.c  hosts' lives, and the requests
 *   faults.c      cuts and impairments
 *   network.c     the kernel's side of the network, for TCP
 *   files.c       mounts, files and the environment
 *   exec.c        both ends of running a program on a host
 *   status.c      printing the state
 */

#ifndef UROCE_LAB_LAB_H
#define UROCE_LAB_LAB_H

#include "common/cli.h"
#include "daemon/admin.h"
#include "verbs/ipc.h"
#include "wire/lab.h"

/* It exists only inside a lab. */
#define LAB_DIRECTORY "/dev/shm/uroce-lab"
#define LAB_CONTROL LAB_DIRECTORY "/control"
#define LAB_MAX_HOSTS (UROCE_MAX_TENANTS - 1)

enum lab_op {
	LAB_EXEC,   /* after the reply, the connection is the host's: see exec.c */
	LAB_STATUS, /* the reply passes a memfd with the struct lab_state */
	LAB_CUT,
	LAB_IMPAIR,
	LAB_HEAL,
	LAB_KILL,
	LAB_START,
	LAB_DOWN,
};

/* The members of a struct uroce_lab_link that LAB_IMPAIR sets. */
enum lab_impairment {
	LAB_LOSS = 1,
	LAB_DELAY = 2,
	LAB_RATE = 4,
};

/* Each gets a struct uroce_handshake_reply. A set of hosts has a bit for each. */
struct lab_request {
	char release[UROCE_RELEASE_SIZE];
	uint32_t op;
	uint32_t device;   /* or UROCE_ALL_DEVICES */
	uint64_t hosts;	   /* empty only to heal everything */
	uint64_t others;   /* if not empty, only the links between the two sets are meant */
	uint32_t trunks;   /* in place of those two: a set of lab_trunk_bit() */
	bool is_one_way;   /* only from `hosts` */
	uint32_t impaired; /* enum lab_impairment */
	struct uroce_lab_link link;
};

struct lab_state {
	uint32_t host_count, rail_count, switch_count;
	uint64_t running;
	/* As the user has set them. */
	struct uroce_lab_link links[UROCE_MAX_DEVICES][UROCE_LAB_ANY + 1][UROCE_LAB_ANY + 1];
	/* By the switch and the port that they lead away from. */
	struct uroce_lab_link trunks[UROCE_MAX_DEVICES][UROCE_MAX_SWITCHES]
				    [UROCE_MAX_TRUNK_PORT + 1];
};

struct lab_host {
	pid_t init;
	int socket;  /* to its init */
	int network; /* its namespace */
	/* What the kernel has been told, for each rail. */
	uint64_t unreachable[UROCE_MAX_DEVICES];
	bool is_plugged[UROCE_MAX_DEVICES];
};

/* The supervisor's own. */
struct lab {
	struct lab_state *state;
	int state_fd;
	int pid_namespace;
	uint32_t network; /* enum uroce_network */
	pid_t daemon;
	int admin; /* its connection to the daemon */
	struct lab_host hosts[UROCE_MAX_TENANTS];
};

static inline bool
lab_has(uint64_t hosts, unsigned int host)
{
	return hosts >> host & 1;
}

/* For the direction of a trunk that leads away from that port of the switch with that index. */
static inline uint32_t
lab_trunk_bit(unsigned int index, unsigned int port)
{
	return UINT32_C(1) << (index * (UROCE_MAX_TRUNK_PORT + 1) + port);
}

/* All that return int give 0, or an errno with a reason, unless they say otherwise. */

/* keeper.c */

struct lab_keeper {
	pid_t child;
	int socket; /* to the supervisor */
};

struct cli_text lab_host_name(unsigned int host);

int lab_start(const struct uroce_daemon_conf *conf, struct lab_keeper *keeper);
/* Returns once all of the lab's processes have ended. */
void lab_stop(const struct lab_keeper *keeper);
/* Starts a lab that outlasts this process. */
int lab_up(const struct uroce_daemon_conf *conf);
void lab_await_down(void);

/* A connection to that lab; or with NULL, to the one that we are in or that is up. Else -1. */
int lab_connect(const struct lab_keeper *keeper);
/* `fds` gets what the reply passes, and may be NULL. */
int lab_call(int connection, struct lab_request *request, struct uroce_fds *fds);
/* Sends `error` with this thread's latest reason, and `fd` unless that is -1. */
void lab_reply(int connection, int error, int fd);
int lab_await_reply(int connection, struct uroce_fds *fds);
/* Gives a connection to another process. The second returns it, or -1 if the sender has gone. */
bool lab_pass(int socket, int connection);
int lab_take(int socket);

/* supervisor.c */

/* In the lab's new namespaces. It tells the keeper whether the lab is up. */
_Noreturn void lab_supervise(const struct uroce_daemon_conf *conf, int keeper);

/* faults.c */

/* For LAB_CUT, LAB_IMPAIR and LAB_HEAL. */
int lab_change_links(struct lab *lab, const struct lab_request *request);
/* After the host has begun or ceased to be `running`: its links are cut while it is not. */
int lab_follow_host(struct lab *lab, unsigned int host);
bool lab_is_cut(const struct lab_state *state, unsigned int rail, unsigned int from,
		unsigned int to);
bool lab_is_unplugged(const struct lab_state *state, unsigned int rail, unsigned int host);

/* network.c */

int lab_network_open(struct lab *lab);
/* Makes the host's namespace, and its links. */
int lab_network_add(struct lab *lab, unsigned int host);
void lab_network_remove(struct lab *lab, unsigned int host);
/* Has the kernel follow the state's cuts. */
int lab_network_update(struct lab *lab);

/* files.c */

/* The first is for the supervisor, and the second for a host's init. */
int lab_files_open(unsigned int host_count);
int lab_files_enter(unsigned int host);
struct sockaddr_un lab_socket_of(unsigned int host);
/* Sets what a program on that host needs. Returns an enum cli_status. */
int lab_set_environment(unsigned int host);

/* exec.c */

/* A host's init: starts a program for each connection that comes on `socket`. */
_Noreturn void lab_serve_programs(unsigned int host, int socket);
/* Runs the program, and returns its status as from waitpid(); or -1, with a reason. */
int lab_exec(int connection, unsigned int host, char **program);

/* status.c */

void lab_print_status(const struct lab_state *state);
void lab_print_status_json(const struct lab_state *state);

/* cmd_lab_faults.c */

/* The set of hosts in a list such as "h1,h2". Exits if it is NULL, or no such list. */
uint64_t lab_parse_hosts(const char *list);
/* As lab_call(), on a new connection. Returns the command's exit status. */
int lab_ask(struct lab_request *request, struct uroce_fds *fds);

#endif
