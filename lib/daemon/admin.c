/* SPDX-License-Identifier: BSD-3-Clause */

#include "daemon/admin.h"

#include "daemon/lanes.h"
#include "verbs/ipc_client.h"

int
uroce_admin_connect(void)
{
	return uroce_ipc_connect(&(struct uroce_handshake){.kind = UROCE_HANDSHAKE_ADMIN}, NULL,
				 NULL, NULL);
}

int
uroce_admin_call(int connection, const struct uroce_admin_request *request)
{
	struct uroce_handshake_reply reply;

	if (!uroce_message_send(connection, request, sizeof(*request), NULL) ||
	    !uroce_message_receive(connection, &reply, sizeof(reply), NULL))
		return uroce_fail(ECONNRESET, "the daemon has ended");
	return reply.error == 0
		       ? 0
		       : uroce_fail(reply.error, "%.*s", UROCE_REASON_SIZE - 1, reply.reason);
}

int
uroce_admin_begin(const struct uroce_client *client)
{
	if (client->tenant->index != 0)
		return uroce_fail(EPERM, "%s",
				  client->daemon->conf->lab_hosts != 0
					  ? "that changes the whole lab, so run it on the head"
					  : "a tenant cannot change the daemon");
	if (!client->user->quota.is_operator)
		return uroce_fail(EPERM, "only root and the daemon's own user may change it");
	return 0;
}

/* Sets `*count` to how many ports the request names. Returns the first; or NULL, with a reason. */
static struct uroce_daemon_port *
ports_of(struct uroce_daemon *daemon, uint32_t device, unsigned int *count)
{
	*count = device == UROCE_ALL_DEVICES ? daemon->port_count : 1;
	if (device == UROCE_ALL_DEVICES)
		return daemon->ports;
	if (device >= daemon->port_count)
		return uroce_fail_null(ENXIO, UROCE_NO_SUCH_DEVICE, device, daemon->port_count);
	return &daemon->ports[device];
}

/* In a lab the switch runs the program. Elsewhere, an engine in a program would bypass it. */
static int
check_for_bypass(const struct uroce_daemon_port *port)
{
	const struct uroce_client *client;

	LIST_FOREACH(client, &port->daemon->clients, link)
		if (client->is_in_program && client->port == port && port->lab == NULL)
			return uroce_fail(EBUSY,
					  "process %d runs its own engine, whose frames the "
					  "pipeline would not see: load the pipeline first, or "
					  "give 'uroce run' --engine daemon",
					  client->process.pid);
	return 0;
}

int
uroce_pipelines_load(struct uroce_daemon *daemon, uint32_t device,
		     const struct uroce_pipeline_code *code)
{
	struct uroce_pipeline *made[UROCE_MAX_DEVICES] = {NULL};
	unsigned int count;
	struct uroce_daemon_port *ports = ports_of(daemon, device, &count);
	int error = ports != NULL ? 0 : ENXIO;

	for (unsigned int i = 0; error == 0 && code->count != 0 && i < count; i++)
		if ((error = check_for_bypass(&ports[i])) == 0 &&
		    (made[i] = uroce_pipeline_create(code, ports[i].engine->lcore_count)) == NULL)
			error = errno;
	for (unsigned int i = 0; i < count; i++)
		if (error == 0)
			uroce_port_set_pipeline(&ports[i], made[i]);
		else
			uroce_pipeline_destroy(made[i]);
	return error;
}

static int
set_link(struct uroce_daemon *daemon, const struct uroce_admin_request *request)
{
	unsigned int count;
	struct uroce_daemon_port *ports = ports_of(daemon, request->device, &count);
	int error = ports != NULL ? 0 : ENXIO;

	if (daemon->conf->lab_hosts == 0 ||
	    request->link.from > UROCE_LAB_ANY + daemon->conf->switches ||
	    request->link.to > UROCE_LAB_ANY)
		return uroce_fail(EINVAL, "the daemon has no such link");
	for (unsigned int i = 0; error == 0 && i < count; i++)
		error = (ports[i].subnet != NULL ? uroce_daemon_subnet_set_link
						 : uroce_lab_set_link)(
			&ports[i], request->link.from, request->link.to, &request->link.conf);
	return error;
}

static int
execute(struct uroce_client *client, struct uroce_admin_request *request)
{
	struct uroce_tenant_conf *tenant = &request->tenant;

	if (client->daemon->conf->network != UROCE_NETWORK_ROCE &&
	    (request->op == UROCE_ADMIN_LOAD || client->daemon->conf->lab_hosts == 0))
		return uroce_fail(EOPNOTSUPP, "on %s there are no tenants, and no pipeline",
				  uroce_network_names[client->daemon->conf->network]);
	if (request->op == UROCE_ADMIN_LOAD)
		return uroce_pipelines_load(client->daemon, request->device, &request->code);
	if (request->op == UROCE_ADMIN_SET_LINK)
		return set_link(client->daemon, request);
	tenant->name[sizeof(tenant->name) - 1] = tenant->socket[sizeof(tenant->socket) - 1] =
		tenant->group[sizeof(tenant->group) - 1] = '\0';
	if (request->op == UROCE_ADMIN_ADD_TENANT)
		return uroce_tenant_add(client->daemon, tenant);
	if (tenant->lab_host == 0 && client->daemon->conf->lab_hosts != 0)
		return uroce_fail(EINVAL, "a lab's tenants are its hosts: use 'uroce lab kill'");
	if (request->op == UROCE_ADMIN_REMOVE_TENANT)
		return uroce_tenant_remove(client, tenant->name);
	return uroce_fail(EINVAL, "request %u is unknown", request->op);
}

bool
uroce_admin_serve(struct uroce_client *client)
{
	struct uroce_admin_request request;
	int error;

	if (client->removing != NULL ||
	    !uroce_message_receive(client->socket, &request, sizeof(request), NULL))
		return false;
	error = execute(client, &request);
	if (client->removing == NULL)
		uroce_client_reply(client, error, NULL);
	return true;
}
