/* SPDX-License-Identifier: BSD-3-Clause */

/* Servers and clients on simulated hosts, in virtual time. A call that blocks polls the servers. */

#ifndef UROCE_TEST_SERVICES_CLUSTER_H
#define UROCE_TEST_SERVICES_CLUSTER_H

#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <uroce_kv.h>
#include <uroce_txn.h>

#include "sim/sim.h"

#define SERVER_ADDRESS "192.0.2.1"
#define HOST_ADDRESS "192.0.2.2"
#define SERVICE 7000
#define MAX_CLIENTS 1024
#define MAX_NODES 4

enum machine {
	SERVER,
	HOST,
	CLIENT,
	OTHER_CLIENT,
	MACHINES,
	/* These exist only after cluster_add_machine(). */
	THIRD = MACHINES,
	FOURTH,
	MAX_MACHINES
};

/* A program whose pointer is NULL is not polled, so a test stops one by clearing its pointer. */
struct cluster {
	struct uroce_sim *sim;
	struct uroce_sim_host *hosts[MAX_MACHINES];
	struct uroce_fabric *fabrics[MAX_MACHINES];
	uint32_t mtu;
	struct uroce_fabric *second_lane; /* of the server */
	uint64_t step_ns;		  /* the least that a step takes */

	struct uroce_rpc_server *rpc_servers[2];
	struct uroce_kv_server *kv_servers[2];
	struct uroce_kv_store *store;
	struct uroce_kv_host *host;
	bool host_sleeps;
	struct uroce_txn_node *nodes[MAX_NODES];
	int (*poll_more)(void); /* for a test's own servers */
	int server_error;	/* the latest that a poll returned */
	/* The chance that an allocation fails while a server, a host or a node is polled. */
	double allocation_failure;
	struct uroce_rpc_client *rpc_clients[MAX_CLIENTS];
	struct uroce_kv_client *kv_clients[MAX_CLIENTS];
	struct uroce_txn_worker *workers[MAX_CLIENTS];
	unsigned int client_count;
};

extern struct cluster cluster;
/* For the hosts of the clusters that a test opens; NULL for the defaults. */
extern const char *cluster_tuning;
extern const enum uroce_rpc_transport transports[3];

void cluster_open(uint64_t seed, uint32_t mtu);
void cluster_add_machine(enum machine machine);
/* Destroys whatever is still in it. */
void cluster_close(void);

void cluster_step(void);
void cluster_run_ms(uint64_t ms);
uint64_t cluster_ms(void);
void cluster_set_faults(struct uroce_faults faults);

/* Steps and returns true, or fails the test if it is past that time. */
bool cluster_step_before(uint64_t give_up_ms, const char *awaited);

#define RUN_UNTIL(condition) \
	for (uint64_t give_up = cluster_ms() + 60000; \
	     !(condition) && cluster_step_before(give_up, #condition);) \
	continue

/* Criterion reports each assertion to its runner, which is slow in a loop. */
#define cr_assert_fast(condition, ...) \
	do { \
		if (!(condition)) \
			cr_assert_fail(__VA_ARGS__); \
	} while (0)

#define MUST(condition) cr_assert_fast(condition, "%s: %s", #condition, uroce_last_error())

#define ASSERT_FAILS(call, wanted, text) \
	do { \
		int result_ = (call); \
\
		cr_assert_eq(result_, wanted, "%s: %s", strerror(result_), uroce_last_error()); \
		cr_assert(strstr(uroce_last_error(), text) != NULL, "%s", uroce_last_error()); \
	} while (0)

/* The address and port may be left out. Clients take turns on the two client machines. */
struct uroce_rpc_client *add_rpc_client(struct uroce_rpc_client_conf conf);
struct uroce_kv_client *add_kv_client(struct uroce_rpc_client_conf conf);

void start_store(struct uroce_kv_store_conf conf, unsigned int lanes);
void stop_store(void);
void start_host(size_t size);

/* Bytes that depend on `seed`, in a buffer that lasts until the next call. */
uint8_t *noise(uint64_t seed, size_t len);

#endif
