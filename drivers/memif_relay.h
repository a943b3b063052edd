/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Stands between DPDK's memif driver and its peer's control socket.
 *
 * When that socket closes, the driver unmaps its rings at once, from EAL's interrupt thread, and a
 * burst in progress crashes. So the driver talks to a private socket, and a thread here passes the
 * handshake along. A hang-up is passed on only when every lcore has seen the link go down.
 */

#ifndef UROCE_DRIVERS_MEMIF_RELAY_H
#define UROCE_DRIVERS_MEMIF_RELAY_H

#include <pthread.h>

#include "drivers/memif_rings.h"
#include "drivers/port.h"

struct uroce_relay {
	struct uroce_port *port;
	/* Abstract sockets, which leave no file behind. */
	char public_name[100];
	char private_name[40];
	bool server;
	bool running;
	int listener; /* on the public name for a server, the private one for a client */
	int stop;     /* an eventfd */
	pthread_t thread;
	struct uroce_memif_rings rings; /* the lcores read it while the link is up */
};

/* Takes the server's role if the public name is free. The rest of `relay` is zeroed. */
int uroce_relay_open(struct uroce_relay *relay);

/* The port is configured. From here on the relay starts it, and connects it again when need be. */
int uroce_relay_start(struct uroce_relay *relay);

/* No lcore polls the port any more. */
void uroce_relay_close(struct uroce_relay *relay);

#endif
