/* SPDX-License-Identifier: BSD-3-Clause */

/* libibumad's descriptions of devices and ports. The system's library frees them. */
#include <infiniband/umad.h>
#include <stdio.h>
#include <unistd.h>

#include "base/compiler.h"
#include "umad.h"
#include "verbs/ipc.h"

#define GBPS 100

static void
name_device(char name[UMAD_CA_NAME_LEN], uint32_t number)
{
	snprintf(name, UMAD_CA_NAME_LEN, UROCE_DEVICE_PREFIX "%u", number);
}

int
umad_init(void)
{
	UMAD_FORWARD(umad_init, ());
	return 0;
}

int
umad_get_cas_names(char cas[][UMAD_CA_NAME_LEN], int max)
{
	int count = 0;

	UMAD_FORWARD(umad_get_cas_names, (cas, max));
	for (; count < max && count < (int)drop_in_umad_device_count(); count++)
		name_device(cas[count], count);
	return count;
}

/* Each name is in one block with its node. */
struct umad_device_node *
umad_get_ca_device_list(void)
{
	struct umad_device_node *head = NULL;

	UMAD_FORWARD(umad_get_ca_device_list, ());
	for (uint32_t number = drop_in_umad_device_count(); number-- > 0;) {
		struct umad_device_node *node = malloc(sizeof(*node) + UMAD_CA_NAME_LEN);

		if (node == NULL)
			break;
		name_device((char *)(node + 1), number);
		*node = (struct umad_device_node){head, (char *)(node + 1)};
		head = node;
	}
	return head;
}

int
umad_get_port(const char *ca_name, int portnum, umad_port_t *port)
{
	struct uroce_umad_reply reply;
	int connection, mads, result;

	UMAD_FORWARD(umad_get_port, (ca_name, portnum, port));
	if ((result = drop_in_umad_connect(ca_name, portnum, &connection, &mads)) != 0)
		return result;
	result = drop_in_umad_call(connection, &(struct uroce_umad_request){UROCE_UMAD_QUERY}, NULL,
				   &reply);
	close(connection);
	close(mads);
	if (result != 0)
		return result;
	*port = (umad_port_t){
		.portnum = 1,
		.base_lid = reply.port.lid,
		.lmc = reply.port.lmc,
		.sm_lid = reply.port.sm_lid,
		.sm_sl = reply.port.sm_sl,
		.state = reply.port.state,
		.phys_state = reply.port.phys_state,
		.rate = GBPS,
		.capmask = htobe32(reply.port.capabilities),
		.gid_prefix = htobe64(reply.port.prefix),
		.port_guid = reply.guid,
		.pkeys_size = UROCE_PKEYS,
		.pkeys = malloc(sizeof(reply.port.pkeys)),
		.link_layer = "InfiniBand",
	};
	if (port->pkeys == NULL)
		return -ENOMEM;
	memcpy(port->pkeys, reply.port.pkeys, sizeof(reply.port.pkeys));
	snprintf(port->ca_name, sizeof(port->ca_name), "%s",
		 ca_name != NULL && *ca_name != '\0' ? ca_name : UROCE_DEVICE_PREFIX "0");
	return 0;
}

int
umad_get_ca(const char *ca_name, umad_ca_t *ca)
{
	umad_port_t *port;
	int result;

	UMAD_FORWARD(umad_get_ca, (ca_name, ca));
	port = malloc(sizeof(*port));
	result = port != NULL ? umad_get_port(ca_name, 1, port) : -ENOMEM;
	if (result != 0) {
		free(port);
		return result;
	}
	*ca = (umad_ca_t){.node_type = IBV_NODE_CA,
			  .numports = 1,
			  .fw_ver = UROCE_VERSION,
			  .ca_type = "uroce",
			  .hw_ver = "0x0",
			  .node_guid = port->port_guid,
			  .system_guid = port->port_guid,
			  .ports[1] = port};
	memcpy(ca->ca_name, port->ca_name, sizeof(ca->ca_name));
	return 0;
}

/* The entry for port 0, which only a switch has, is zero. */
int
umad_get_ca_portguids(const char *ca_name, __be64 *portguids, int max)
{
	umad_port_t port;
	int result;

	UMAD_FORWARD(umad_get_ca_portguids, (ca_name, portguids, max));
	if ((result = umad_get_port(ca_name, 1, &port)) != 0)
		return result;
	free(port.pkeys);
	if (portguids != NULL && max < 2)
		return -ENOMEM;
	if (portguids != NULL) {
		portguids[0] = 0;
		portguids[1] = port.port_guid;
	}
	return 2;
}

/* A manager is known by the agent that it registers, so the file that it opens need do nothing. */
int
umad_get_issm_path(const char *ca_name, int portnum, char path[], int max)
{
	UMAD_FORWARD(umad_get_issm_path, (ca_name, portnum, path, max));
	snprintf(path, max, "/dev/null");
	return 0;
}
