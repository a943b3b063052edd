/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine as a daemon, to which programs attach over a Unix socket. */

#ifndef UROCE_DAEMON_DAEMON_H
#define UROCE_DAEMON_DAEMON_H

#include <sys/un.h>

#include "drivers/vf.h"
#include "monitor/snapshot.h"
#include "pipeline/pipeline.h"
#include "switch/lab_switch.h"

#define UROCE_TENANT_NAME_RULE \
	"a tenant's name is 1 to 31 letters, digits, dashes and underscores, and not 'lock' or " \
	"'files'"

/* It holds no pointer, so that it can be sent to the daemon. */
struct uroce_tenant_conf {
	char name[UROCE_TENANT_NAME_SIZE];
	/* If empty, the daemon's socket with a dot and the name. */
	char socket[sizeof(((struct sockaddr_un *)0)->sun_path)];
	char group[64];			/* that may use the socket too; or empty */
	uint32_t device;		/* whose port it shares */
	uint32_t lab_host;		/* if not 0, this decides its devices and addresses */
	uint32_t weight;		/* 0 counts as 1 */
	uint32_t mbps;			/* 0 for no limit */
	uint64_t most[UROCE_RESOURCES]; /* as in struct uroce_quota */
	struct uroce_vf_addresses own;	/* a MAC address of zeros is derived from the first */
};

struct uroce_daemon_conf {
	uint32_t network;      /* enum uroce_network */
	unsigned int switches; /* on InfiniBand; 0 counts as 1 */
	bool has_external_sm;  /* its ports wait for a subnet manager, such as opensm */
	unsigned int port_count;
	struct {
		struct uroce_engine_conf engine; /* its lcores are ignored: it gets some of EAL's */
		bool follows_kernel; /* its addresses are the host's, and change with them */
	} ports[UROCE_MAX_DEVICES];
	const char *lcores; /* as for uroce_eal_init_for() */
	char *const *eal_options;
	const char *group;    /* a group that may use the socket too; or NULL */
	unsigned int spin_us; /* how long to keep polling after the last work */
	bool shares_cpus;
	bool exit_when_idle;

	struct uroce_qos_conf qos;
	unsigned int tenant_count;
	const struct uroce_tenant_conf *tenants;
	const struct uroce_pipeline_code *pipeline; /* for every port; or NULL */

	/* If not 0, each port is a local one, and a rail of a lab with that many hosts. */
	unsigned int lab_hosts;
	struct uroce_switch_conf lab_switch;
	uint64_t lab_seed;

	/* Called for each port, once programs can attach. */
	void (*on_ready)(const struct uroce_engine *engine, const char *port, const char *socket);
};

/*
 * Starts DPDK, and serves until SIGINT or SIGTERM. The caller becomes the control thread. Returns
 * 0, or an errno with a reason. That is EADDRINUSE if another daemon has the socket.
 */
int uroce_daemon_run(const struct uroce_daemon_conf *conf);

bool uroce_tenant_name_is_valid(const char *name);

#endif
