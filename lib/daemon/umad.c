/* SPDX-License-Identifier: BSD-3-Clause */

/* The hosts' MADs, on the control thread: the connection manager's, and those of libibumad's
 * clients. */
#include "mad/umad.h"

#include <sys/socket.h>
#include <unistd.h>

#include "daemon/subnet.h"
#include "device/context.h"

static struct uroce_host_agents *
host_of(const struct uroce_client *client)
{
	return &client->port->subnet->hosts[client->tenant->index];
}

static void
send_for_agent(struct uroce_agents *agents, const struct uroce_mad *mad)
{
	struct uroce_host_agents *host = (struct uroce_host_agents *)agents;

	uroce_daemon_subnet_send(host->subnet, host - host->subnet->hosts, mad);
}

/* A message for a program that has stopped reading is lost, as it could be on the wire. */
static void
deliver(void *owner, const struct uroce_mad_message *message, const uint8_t *bytes)
{
	const struct uroce_client *client = owner;
	struct iovec parts[] = {{(void *)message, sizeof(*message)}, {(void *)bytes, message->len}};

	sendmsg(client->mad_socket,
		&(struct msghdr){.msg_iov = parts, .msg_iovlen = UROCE_DIM(parts)},
		MSG_DONTWAIT | MSG_NOSIGNAL);
}

void
uroce_umad_init(struct uroce_daemon_subnet *subnet)
{
	for (unsigned int i = 0; i < UROCE_MAX_TENANTS; i++)
		subnet->hosts[i] = (struct uroce_host_agents){{send_for_agent, deliver}, subnet};
}

void
uroce_umad_send_for_cm(void *tenant, uint32_t device, uint16_t dlid, uint8_t sl,
		       const uint8_t bytes[UROCE_MAD_LEN])
{
	const struct uroce_tenant *own = tenant;
	struct uroce_mad mad = {{UROCE_GSI_QPN, .lid = dlid, .sl = sl}};

	memcpy(mad.bytes, bytes, UROCE_MAD_LEN);
	uroce_daemon_subnet_send(own->devices[device].port->subnet, own->index, &mad);
}

void
uroce_umad_input(struct uroce_daemon_subnet *subnet, uint32_t host, const struct uroce_mad *mad)
{
	const struct uroce_daemon_port *port = subnet->port;
	struct uroce_agents *agents = &subnet->hosts[host].agents;

	if (port->devices[host] == NULL ||
	    (mad->bytes[UROCE_MAD_CLASS] == UROCE_CLASS_CONNECTION &&
	     uroce_gsi_input_by_lid(port->devices[host]->tenant->gsi, port->number,
				    mad->address.lid, mad->bytes)))
		return;
	agents->now_ns = port->daemon->now_ns;
	uroce_agents_input(agents, mad);
}

uint64_t
uroce_umad_advance(const struct uroce_tenant *tenant)
{
	uint64_t until_ns = UROCE_NEVER;

	for (uint32_t i = 0; i < tenant->device_count && tenant->devices[i].port->subnet != NULL;
	     i++) {
		struct uroce_agents *agents =
			&tenant->devices[i].port->subnet->hosts[tenant->index].agents;
		uint64_t own_ns;

		agents->now_ns = tenant->daemon->now_ns;
		own_ns = uroce_agents_expire(agents);
		until_ns = UROCE_MIN(until_ns, own_ns);
	}
	return until_ns;
}

bool
uroce_umad_welcome(struct uroce_client *client)
{
	int ends[2];
	bool is_sent;

	if (client->port->subnet == NULL)
		return uroce_client_reply(
			client,
			uroce_fail(EPROTONOSUPPORT, "the daemon's network is not InfiniBand"),
			NULL);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return uroce_client_reply(client, uroce_fail(EMFILE, UROCE_OUT_OF_DESCRIPTORS),
					  NULL);
	client->mad_socket = ends[0];
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){8 * UROCE_MAX_MAD_MESSAGE}, sizeof(int));
	shutdown(ends[0], SHUT_RD);
	is_sent = uroce_client_reply(client, 0, &(struct uroce_fds){1, {ends[1]}});
	close(ends[1]);
	return is_sent;
}

/* Linux learns this when a manager opens the file "issm". Its registering says the same. */
static void
note_sm(const struct uroce_client *client)
{
	struct uroce_host_agents *host = host_of(client);

	if (host->has_sm == uroce_agents_have_sm(&host->agents))
		return;
	host->has_sm = !host->has_sm;
	uroce_daemon_subnet_set_is_sm(host->subnet, client->tenant->index, host->has_sm);
}

static int
check_agent(const struct uroce_client *client, const struct uroce_agent_conf *conf)
{
	if (!client->user->quota.is_operator)
		return uroce_fail(EPERM, "only root and the daemon's own user may send MADs");
	if (conf->class == UROCE_CLASS_SUBNET && (conf->methods[0] >> UROCE_METHOD_GET & 1) &&
	    !client->daemon->conf->has_external_sm)
		return uroce_fail(EBUSY, "uroce manages this subnet itself: give it --sm external");
	return 0;
}

static int
execute(struct uroce_client *client, const struct uroce_umad_request *request,
	struct uroce_umad_reply *reply)
{
	struct uroce_host_agents *host = host_of(client);

	host->agents.now_ns = client->daemon->now_ns;
	switch (request->op) {
	case UROCE_UMAD_QUERY:
		reply->guid = uroce_device_guid(client->device->conf);
		reply->port = host->subnet->ports[client->tenant->index];
		return 0;
	case UROCE_UMAD_REGISTER:
		if (check_agent(client, &request->agent) != 0)
			return errno;
		return uroce_agent_register(&host->agents, client, &request->agent, &reply->agent);
	case UROCE_UMAD_UNREGISTER:
		return uroce_agent_unregister(&host->agents, client, request->message.agent);
	case UROCE_UMAD_SEND:
		return uroce_agent_send(&host->agents, client, &request->message,
					(const uint8_t *)(request + 1));
	default:
		return uroce_fail(EINVAL, "request %u is unknown", request->op);
	}
}

bool
uroce_umad_serve(struct uroce_client *client)
{
	static struct {
		struct uroce_umad_request request;
		uint8_t bytes[UROCE_MAX_MAD_MESSAGE];
	} received;
	ssize_t len = recv(client->socket, &received, sizeof(received), MSG_TRUNC);
	struct uroce_umad_reply reply = {0};

	if (len < (ssize_t)sizeof(received.request) || len > (ssize_t)sizeof(received) ||
	    len - sizeof(received.request) != received.request.message.len)
		return false;
	reply.error = execute(client, &received.request, &reply);
	if (reply.error != 0)
		snprintf(reply.reason, sizeof(reply.reason), "%s", uroce_last_error());
	note_sm(client);
	return uroce_message_send(client->socket, &reply, sizeof(reply), NULL);
}

void
uroce_umad_end(struct uroce_client *client)
{
	if (client->mad_socket < 0)
		return;
	for (uint32_t id = 0; id < UROCE_MAX_AGENTS; id++)
		uroce_agent_unregister(&host_of(client)->agents, client, id);
	note_sm(client);
	close(client->mad_socket);
}
