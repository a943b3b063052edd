/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/vf.h"

#include <linux/if_packet.h>

#include "drivers/netdev.h"
#include "drivers/slow_path.h"

static int
refuse_kernels(void *arg, const char *interface, const struct uroce_address *kernels)
{
	const struct uroce_vf_addresses *own = arg;

	for (uint32_t i = 0; i < own->count; i++)
		if (uroce_gid_equal(&own->addresses[i].gid, &kernels->gid))
			return uroce_fail(EADDRINUSE, "%s is the kernel's, on %s",
					  uroce_gid_text(&kernels->gid).text, interface);
	return 0;
}

/* The kernel makes the NIC promiscuous if its filter has no room. */
static int
set_membership(const struct uroce_port_vf *vf, int option)
{
	const struct uroce_netdev *netdev = vf->port->netdev;
	struct packet_mreq request = {(int)netdev->index, PACKET_MR_UNICAST, UROCE_MAC_LEN};

	memcpy(request.mr_address, vf->own.mac, UROCE_MAC_LEN);
	if (setsockopt(netdev->membership, SOL_PACKET, option, &request, sizeof(request)) == 0)
		return 0;
	return uroce_fail(errno, "%s takes no other MAC address: %s", netdev->name,
			  strerror(errno));
}

/* Undoes whatever part of accept_frames() has been done. */
static void
refuse_frames(const struct uroce_port_vf *vf)
{
	struct uroce_port *port = vf->port;
	struct uroce_failure failure;

	uroce_failure_keep(&failure, errno);
	port->driver->filter_vf(port, &vf->own, false);
	if (port->netdev != NULL)
		set_membership(vf, PACKET_DROP_MEMBERSHIP);
	uroce_failure_raise(&failure);
}

static int
accept_frames(struct uroce_port_vf *vf)
{
	struct uroce_port *port = vf->port;
	int error = uroce_host_addresses(refuse_kernels, &vf->own);

	if (error == 0)
		error = port->driver->filter_vf(port, &vf->own, true);
	if (error == 0 && port->netdev != NULL)
		error = set_membership(vf, PACKET_ADD_MEMBERSHIP);
	return error;
}

int
uroce_port_add_vf(struct uroce_port_vf *vf)
{
	int error;

	if (!uroce_port_is_network(vf->port))
		return 0;
	error = accept_frames(vf);
	if (error == 0 && (vf->host = uroce_slow_path_add_host(vf->port, &vf->own)) == NULL)
		error = errno;
	if (error != 0 && error != EADDRINUSE)
		refuse_frames(vf);
	return error;
}

void
uroce_port_remove_vf(struct uroce_port_vf *vf)
{
	if (vf->host == NULL)
		return;
	uroce_slow_path_remove_host(vf->host);
	vf->host = NULL;
	refuse_frames(vf);
}

int
uroce_port_vf_resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
		      uint8_t mac[UROCE_MAC_LEN])
{
	const struct uroce_port_vf *vf = arg;

	if (vf->host == NULL || !uroce_port_is_up(vf->port))
		return uroce_port_resolve(vf->port, source, dest, mac);
	return uroce_slow_host_resolve(vf->host, source, dest, mac);
}
