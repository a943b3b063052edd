/* SPDX-License-Identifier: BSD-3-Clause */

/* The socket that makes a queue of events readable: see queue/event.h. */

#ifndef UROCE_HOST_EVENT_SOCKET_H
#define UROCE_HOST_EVENT_SOCKET_H

#include <stdint.h>

/* Returns the device's end, and gives the program's. -1, with a reason. */
int uroce_event_socket_open(int32_t *program_end);
/* It never blocks, whatever the program does with its end. */
void uroce_event_socket_signal(int socket);

#endif
