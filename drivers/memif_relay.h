/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A relay between DPDK's memif driver and its peer's control socket.
 *
 * When that socket closes, the driver unmaps its rings at once, from EAL's interrupt thread, and a
 * burst in progress crashes. So the driver is given a private socket, and a thread here relays the
 * handshake between the two. It relays a hang-up only once every lcore has seen the link go down.
 */

#ifndef UROCE_DRIVERS_MEMIF_RELAY_H
#define UROCE_DRIVERS_MEMIF_RELAY_H

#include <pthread.h>

#include "drivers/memif_rings.h"
#include "drivers/port.h"

struct uroce_relay {
	struct uroce_port *port;
	/* Abstract sockets, which leave no file behind. */
	char public_name[UROCE_PORT_SOCKET_NAME];
	char private_name[40];
	bool server;
	bool running;
	atomic_bool stopping; /* set before `stop` is signalled, once no lcore polls the port */
	int listener;	      /* on the public name for a server, the private one for a client */
	int stop;	      /* an eventfd */
	pthread_t thread;
	struct uroce_memif_rings rings; /* the lcores read it while the link is up */
};

/*
 * Becomes the server if `public_name` is free. The caller has set that and `port`, and zeroed the
 * rest.
 */
int uroce_relay_open(struct uroce_relay *relay);

/*
 * Call it once the port is configured. The relay then starts the port, and reconnects it as needed.
 */
int uroce_relay_start(struct uroce_relay *relay);

/* Call it once no lcore polls the port. */
void uroce_relay_close(struct uroce_relay *relay);

#endif
