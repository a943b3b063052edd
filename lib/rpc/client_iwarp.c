/* SPDX-License-Identifier: BSD-3-Clause */

/* On iWARP: the connection that a client's session begins with. See struct rpc_connect. */
#include "rpc/client.h"

static int
connect_to(struct uroce_rpc_client *client, const char *address, uint16_t port, bool is_direct)
{
	const struct uroce_fabric *fabric = client->queues.fabric;

	client->iwarp.request = (struct rpc_connect){RPC_VERSION, is_direct, port};
	client->iwarp.param = (struct rdma_conn_param){
		&client->iwarp.request, sizeof(client->iwarp.request), fabric->rd_atomic,
		fabric->rd_atomic, .qp_num = client->paths[RPC_PATH_RC].qp->ibv->qp_num};
	client->iwarp.id = client->iwarp.cm->ops->connect(client->iwarp.cm, address, port,
							  &client->iwarp.param);
	return client->iwarp.id != NULL ? 0 : errno;
}

void
uroce_rpc_iwarp_disconnect(struct uroce_rpc_client *client)
{
	if (client->iwarp.id != NULL)
		client->iwarp.cm->ops->destroy_id(client->iwarp.cm, client->iwarp.id);
	client->iwarp.id = NULL;
}

int
uroce_rpc_iwarp_connect(struct uroce_rpc_client *client)
{
	struct conn_qp **qp = &client->paths[RPC_PATH_RC].qp;

	uroce_rpc_iwarp_disconnect(client);
	if ((client->iwarp.cm == NULL &&
	     (client->iwarp.cm = uroce_fabric_cm_open(client->queues.fabric)) == NULL) ||
	    (*qp == NULL && (*qp = uroce_rpc_create_rc_qp(&client->queues)) == NULL))
		return errno;
	if (client->conf.route == NULL)
		return connect_to(client, client->address, client->conf.port, false);
	return connect_to(client, uroce_gid_text(&client->route.path.grh.dgid).text,
			  client->route.qp_num, true);
}

static int
follow_rejection(struct uroce_rpc_client *client, const struct rdma_conn_param *param)
{
	struct rpc_connect answer;

	if (param->private_data_len < sizeof(answer))
		return uroce_fail(ECONNREFUSED, "no server listens there");
	memcpy(&answer, param->private_data, sizeof(answer));
	if (answer.version != RPC_VERSION || answer.port == 0 || client->iwarp.request.is_direct)
		return uroce_fail(EUSERS, "the server takes no more connections");
	uroce_rpc_iwarp_disconnect(client);
	return connect_to(client, client->address, answer.port, true) == 0 ? EAGAIN : errno;
}

int
uroce_rpc_iwarp_poll(struct uroce_rpc_client *client)
{
	struct uroce_cma_event event;
	int error = client->iwarp.cm->ops->get_event(client->iwarp.cm, &event);

	if (error != 0)
		return error;
	switch (event.cm.event) {
	case RDMA_CM_EVENT_ESTABLISHED:
		client->route = (struct uroce_service_route){
			uroce_fabric_cm_path_to_peer(event.cm.id), client->iwarp.request.port};
		return 0;
	case RDMA_CM_EVENT_REJECTED:
		return follow_rejection(client, &event.cm.param.conn);
	case RDMA_CM_EVENT_DISCONNECTED:
		return uroce_fail(ECONNRESET, "the server has closed the connection");
	default:
		return event.cm.status == -ETIMEDOUT
			       ? uroce_fail(ETIMEDOUT, "nothing answers there")
			       : uroce_fail(EHOSTUNREACH, "%s", strerror(abs(event.cm.status)));
	}
}
