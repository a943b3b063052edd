/* SPDX-License-Identifier: BSD-3-Clause */

/* An InfiniBand port, as a subnet manager has set it up. */

#ifndef UROCE_WIRE_IB_PORT_H
#define UROCE_WIRE_IB_PORT_H

#include "wire/lab.h"
#include "wire/lrh.h"

#define UROCE_PKEYS 32
#define UROCE_PKEY_FULL_MEMBER 0x8000
#define UROCE_DATA_VLS 8
#define UROCE_DEFAULT_PREFIX UINT64_C(0xfe80000000000000)
/* It is beyond the switches' tables, so they send it to every port. librdmacm's groups have it. */
#define UROCE_FLOODED_LID 0xfffe

enum uroce_phys_state {
	UROCE_PHYS_POLLING = 2,
	UROCE_PHYS_DISABLED = 3,
	UROCE_PHYS_LINK_UP = 5,
};

struct uroce_ib_port {
	uint64_t prefix;
	uint32_t capabilities; /* enum ibv_port_cap_flags */
	uint16_t lid, sm_lid;
	uint8_t state;	    /* enum ibv_port_state */
	uint8_t phys_state; /* enum uroce_phys_state */
	uint8_t lmc, sm_sl, subnet_timeout;
	uint8_t vl_of_sl[UROCE_SERVICE_LEVELS];
	uint16_t pkeys[UROCE_PKEYS];
};

/* What a device knows of its subnet. There is no IPoIB, so it is told every host's LID. */
struct uroce_ib_view {
	struct uroce_ib_port port;
	uint16_t lids[UROCE_MAX_TENANTS]; /* by the lab's host. Outside a lab, all are the port's */
};

/* `ports` has one for each possible host. */
static inline void
uroce_ib_view_init(struct uroce_ib_view *view, const struct uroce_ib_port *ports, unsigned int host,
		   bool is_lab)
{
	view->port = ports[host];
	for (unsigned int other = 0; other < UROCE_MAX_TENANTS; other++)
		view->lids[other] = ports[is_lab ? other : host].lid;
}

static inline bool
uroce_ib_port_has_lid(const struct uroce_ib_port *port, uint16_t lid)
{
	return port->lid != 0 && lid >> port->lmc == port->lid >> port->lmc;
}

/* `guid` is in network order. */
static inline union ibv_gid
uroce_ib_gid(const struct uroce_ib_port *port, uint64_t guid)
{
	return (union ibv_gid){.global = {htobe64(port->prefix), guid}};
}

/* For an IP address or a port's GID, which both end in their host's byte; or for a group. */
static inline uint16_t
uroce_ib_lid_of(const struct uroce_ib_view *view, const union ibv_gid *gid)
{
	if (uroce_gid_is_multicast(gid))
		return UROCE_FLOODED_LID;
	return view->lids[uroce_lab_host(gid->raw[sizeof(*gid) - 1]) % UROCE_MAX_TENANTS];
}

/* Both must be of one partition, and at least one a full member of it. */
static inline bool
uroce_pkeys_match(uint16_t one, uint16_t other)
{
	return ((one ^ other) & UROCE_PKEY_BASE) == 0 && (one & UROCE_PKEY_BASE) != 0 &&
	       ((one | other) & UROCE_PKEY_FULL_MEMBER);
}

#endif
