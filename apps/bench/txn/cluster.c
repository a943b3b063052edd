/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sets up a client: its backend, its threads' CPUs and, unless it was given some, its memory nodes.
 */
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/txn/command.h"
#include "bench/txn/store.h"

/* Deals the allowed CPUs out to the threads in turn. `taken` is used only if there is no other. */
static void
place_threads(struct txn_client *client, int taken)
{
	static char lcores[UROCE_MAX_LANES * sizeof("99@9999,")];
	cpu_set_t allowed;
	size_t len = 0;
	int cpu = -1;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	client->backend.port.conf.yield_when_idle =
		client->threads + 1 > (uint32_t)CPU_COUNT(&allowed);
	CPU_CLR(taken, &allowed);
	for (uint32_t i = 0; i < client->threads; i++) {
		do
			cpu = (cpu + 1) % CPU_SETSIZE;
		while (CPU_COUNT(&allowed) != 0 ? !CPU_ISSET(cpu, &allowed) : cpu != taken);
		len += snprintf(lcores + len, sizeof(lcores) - len, "%s%u@%d", i != 0 ? "," : "", i,
				cpu);
	}
	client->backend.port.lcores = lcores;
}

static void
run_nodes(void *arg)
{
	const struct txn_client *client = arg;
	const int *cpus = client->launcher.cpus;
	struct txn_server server = {.conf = {client->nodes[0].port,
					     .lease_ms = (uint32_t)(client->lease_seconds * 1000)},
				    .node_count = client->conf.node_count + client->spare_count,
				    .store = client->store != NULL ? client->store
								   : TXN_STORE_IN_PROCESS,
				    .must_kill = client->must_kill,
				    .is_child = true};
	struct port_options *port = &server.backend.port;
	char lcores[sizeof("0@9999")];

	snprintf(lcores, sizeof(lcores), "0@%d", cpus[ROLE_SERVER]);
	port->lcores = lcores;
	port->tuning = client->backend.port.tuning;
	port->conf = client->backend.port.conf;
	port->conf.addresses = LAUNCHER_SERVER_ADDRESS;
	port->conf.fault_seed++;
	port->conf.yield_when_idle = cpus[ROLE_CLIENT] == cpus[ROLE_SERVER];
	txn_server_run(&server);
	/* The nodes run until they are killed. So they have failed, and have printed why. */
	launcher_fail("its memory nodes have ended");
}

static int
start_nodes(struct txn_client *client)
{
	client->backend.port.conf.port = client->launcher.port;
	client->backend.port.conf.addresses = LAUNCHER_CLIENT_ADDRESS;
	client->must_kill = mmap(NULL, sizeof(*client->must_kill), PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (client->must_kill == MAP_FAILED)
		return uroce_fail(ENOMEM, "no memory to share with the nodes");
	for (uint32_t i = 0; i < client->conf.node_count + client->spare_count; i++)
		client->nodes[i].address = LAUNCHER_SERVER_ADDRESS;
	return launcher_start(&client->launcher, ROLE_SERVER, run_nodes, client);
}

/*
 * Waits for the link to the client's own nodes. They listen as soon as they are polled, and memif
 * comes up within a second of that.
 */
static void
await_link(struct txn_client *client)
{
	struct ibv_port_attr port;

	while (uroce_query_port(client->fabric->context, 1, &port) == 0 &&
	       port.state != IBV_PORT_ACTIVE) {
		if (launcher_poll(&client->launcher) != 0)
			exit(cli_failure("%s", uroce_last_error()));
		usleep(1000);
	}
}

void
txn_client_open(struct txn_client *client)
{
	struct port_options *port = &client->backend.port;

	client->has_own_nodes = client->nodes[0].address == NULL;
	if (launcher_open(&client->launcher) != 0 ||
	    (client->has_own_nodes && start_nodes(client) != 0))
		exit(cli_failure("%s", uroce_last_error()));
	if (port->lcores == NULL && port->conf.port != NULL &&
	    (client->has_own_nodes || client->threads > 1))
		place_threads(client, client->launcher.cpus[ROLE_SERVER]);
	backend_open(&client->backend, true);
	if (client->backend.engine != NULL && client->threads > client->backend.lane_count)
		cli_usage_error("each of the %u --threads needs one of the --lcores",
				client->threads);
	if (client->backend.engine != NULL)
		client->threads = client->backend.lane_count;
	if ((client->fabric = backend_open_fabric(&client->backend, 0)) == NULL)
		exit(cli_failure("%s", uroce_last_error()));
	client->conf.nodes = client->nodes;
	if (client->has_own_nodes)
		await_link(client);
}

void
txn_client_close(struct txn_client *client)
{
	backend_close_fabric(&client->backend, client->fabric);
	backend_close(&client->backend);
	launcher_close(&client->launcher);
}
