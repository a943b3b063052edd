/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing an id's device by route, where a daemon has several. */
#include "verbs/cancel.h"
#include "verbs/cma_pvt.h"

/* How well one of a device's addresses leads to a destination. The best is last. */
enum fit {
	FIT_NONE,
	FIT_FAMILY, /* it may have a gateway */
	FIT_ROUTED, /* the kernel's route starts there, and leads to a gateway */
	FIT_ON_LINK,
	FIT_ROUTED_ON_LINK,
	FIT_LOCAL, /* a local port has the destination itself */
	FIT_OWN,   /* so has another port */
};

union ibv_gid
uroce_cma_kernels_source(const union ibv_gid *dest)
{
	UROCE_NO_CANCEL;
	struct uroce_cm_address source = {0};
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);
	int fd;

	uroce_cma_write_sockaddr(&address, &(struct uroce_cm_address){*dest, UROCE_UDP_PORT});
	fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return source.gid;
	if (connect(fd, (void *)&address, len) == 0 && getsockname(fd, (void *)&address, &len) == 0)
		uroce_cma_parse_sockaddr((void *)&address, &source);
	close(fd);
	return source.gid;
}

static enum fit
fit_of(const struct uroce_port_info *port, const struct uroce_address *own,
       const union ibv_gid *dest, const union ibv_gid *source)
{
	if (uroce_address_is_empty(own) || uroce_gid_is_ipv4(&own->gid) != uroce_gid_is_ipv4(dest))
		return FIT_NONE;
	if (port->has_all_loopback)
		return uroce_gid_equal(&own->gid, dest) || (uroce_gid_is_loopback(&own->gid) &&
							    uroce_gid_is_loopback(dest))
			       ? FIT_LOCAL
			       : FIT_NONE;
	if (uroce_gid_equal(&own->gid, dest))
		return FIT_OWN;
	if (own->prefix != 0 && uroce_address_is_on_link(own, dest))
		return uroce_gid_equal(&own->gid, source) ? FIT_ROUTED_ON_LINK : FIT_ON_LINK;
	return uroce_gid_equal(&own->gid, source) ? FIT_ROUTED : FIT_FAMILY;
}

void
uroce_cma_choose_device(struct uroce_cma_id *id, const union ibv_gid *gid)
{
	const struct uroce_user_context *first = uroce_user_context(id->context);
	enum fit best = FIT_NONE;
	union ibv_gid source;

	if (!uroce_cma_has_choice(id))
		return;
	source = uroce_cma_kernels_source(gid);
	for (uint32_t device = 0; device < first->cm_pd_count; device++) {
		const struct uroce_port_info port =
			uroce_current_port(first->cm_pds[device]->context);

		for (uint32_t i = 0; i < port.address_count; i++) {
			enum fit fit = fit_of(&port, &port.addresses[i], gid, &source);

			if (fit > best) {
				best = fit;
				id->route.device = device;
			}
		}
	}
}
