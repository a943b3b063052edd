/* SPDX-License-Identifier: BSD-3-Clause */

/* The socket that lets a program wait for an event queue with poll(). See queue/event.h. */

#ifndef UROCE_HOST_EVENT_SOCKET_H
#define UROCE_HOST_EVENT_SOCKET_H

#include <stdint.h>

struct uroce_process;

/* Returns the device's end, and stores the program's. Returns -1, with a reason, if it fails. */
int uroce_event_socket_open(int32_t *program_end);
/* Makes the program's end readable. It never blocks, whatever the program does with that end. */
void uroce_event_socket_signal(struct uroce_process *process, int socket);

#endif
