/* SPDX-License-Identifier: BSD-3-Clause */

/* A port with no wire: its QPs reach one another, and nothing else. */
#include "base/error.h"
#include "drivers/port.h"

static int
local_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	if (*name != '\0')
		return uroce_fail(EINVAL, "a local port takes no name, but was given '%s'", name);
	atomic_store(&port->link_epoch, 1);
	return 0;
}

static int
local_resolve(struct uroce_port *port, const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_fail(ENETUNREACH,
			  "a local port reaches only its own addresses, and %s is not one",
			  uroce_gid_text(dest).text);
}

const struct uroce_driver uroce_driver_local = {
	.kind = "local", .open = local_open, .resolve = local_resolve};
