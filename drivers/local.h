/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's local port, which also reaches the lanes that are in programs. */
#ifndef UROCE_DRIVERS_LOCAL_H
#define UROCE_DRIVERS_LOCAL_H

#include "drivers/port.h"
#include "wire/packet.h"

/* How it reaches them. These are as uroce_shm_poll(), uroce_shm_receive() and uroce_shm_send(). */
struct uroce_local_link {
	bool (*poll)(struct uroce_local_link *link);
	unsigned int (*receive)(struct uroce_local_link *link, struct uroce_frame *frames,
				unsigned int room);
	void (*send)(struct uroce_local_link *link, const struct uroce_frame *frames,
		     unsigned int count);
};

/* Gives a local port one queue, on `link`. No lcore may be running. */
void uroce_local_port_attach(struct uroce_port *port, struct uroce_local_link *link);

#endif
