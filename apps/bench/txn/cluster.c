/* SPDX-License-Identifier: BSD-3-Clause */

/* Where a client's threads run, and the nodes that it starts for itself: a process, over memif. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/measure/rdma.h"
#include "bench/txn/command.h"

/* The threads take turns at the CPUs that are allowed, but for `taken` if there are others. */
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

static _Noreturn void
run_nodes(const struct txn_client *client, const int cpus[2], pid_t parent)
{
	struct txn_server server = {.conf.port = client->nodes[0].port,
				    .node_count = client->conf.node_count,
				    .is_quiet = true};
	char lcores[sizeof("0@9999")];

	/* Ctrl-C is the client's to act on. */
	if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(CLI_FAILED);
	snprintf(lcores, sizeof(lcores), "0@%d", cpus[SIDE_SERVER]);
	server.backend.port.lcores = lcores;
	server.backend.port.conf = client->backend.port.conf;
	server.backend.port.tuning = client->backend.port.tuning;
	server.backend.port.conf.addresses = RDMA_SERVER_ADDRESS;
	server.backend.port.conf.fault_seed++;
	server.backend.port.conf.yield_when_idle = cpus[0] == cpus[1];
	_exit(txn_server_run(&server));
}

static void
start_nodes(struct txn_client *client, const int cpus[2])
{
	static char port[PAIR_PORT_SIZE];
	pid_t parent = getpid();

	pair_name_port(port);
	client->backend.port.conf.port = port;
	client->backend.port.conf.addresses = RDMA_CLIENT_ADDRESS;
	for (uint32_t i = 0; i < client->conf.node_count; i++)
		client->nodes[i].address = RDMA_SERVER_ADDRESS;
	fflush(NULL);
	if ((client->own_nodes = fork()) < 0)
		exit(cli_failure("cannot fork: %s", strerror(errno)));
	if (client->own_nodes == 0)
		run_nodes(client, cpus, parent);
}

/* Its nodes listen as soon as they are polled, and memif comes up within a second of that. */
static void
await_link(const struct txn_client *client)
{
	struct ibv_port_attr port;

	while (uroce_query_port(client->fabric->context, 1, &port) == 0 &&
	       port.state != IBV_PORT_ACTIVE) {
		if (waitpid(client->own_nodes, NULL, WNOHANG) != 0)
			exit(cli_failure("its memory nodes have ended"));
		usleep(1000);
	}
}

void
txn_client_open(struct txn_client *client)
{
	struct port_options *port = &client->backend.port;
	int cpus[2];

	pair_choose_cpus(cpus);
	if (client->nodes[0].address == NULL)
		start_nodes(client, cpus);
	if (port->lcores == NULL && port->conf.port != NULL &&
	    (client->own_nodes != 0 || client->threads > 1))
		place_threads(client, cpus[SIDE_SERVER]);
	backend_open(&client->backend, true);
	if (client->backend.engine != NULL && client->threads > client->backend.lane_count)
		cli_usage_error("each of the %u --threads needs one of the --lcores",
				client->threads);
	if (client->backend.engine != NULL)
		client->threads = client->backend.lane_count;
	if ((client->fabric = backend_open_fabric(&client->backend, 0)) == NULL)
		exit(cli_failure("%s", uroce_last_error()));
	client->conf.nodes = client->nodes;
	if (client->own_nodes != 0)
		await_link(client);
}

void
txn_client_close(struct txn_client *client)
{
	backend_close_fabric(&client->backend, client->fabric);
	backend_close(&client->backend);
	if (client->own_nodes == 0)
		return;
	kill(client->own_nodes, SIGKILL);
	waitpid(client->own_nodes, NULL, 0);
}
