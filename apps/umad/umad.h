/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The calls of libibumad that reach a device. They stand in front of the system's library, which
 * keeps those that only fill buffers or name things. Unless the daemon's network is InfiniBand,
 * each passes the call on to that library.
 */

#ifndef UROCE_APPS_UMAD_UMAD_H
#define UROCE_APPS_UMAD_UMAD_H

#include <errno.h>

#include "mad/umad.h"

/* The daemon's devices, if they are on InfiniBand; else 0. */
uint32_t drop_in_umad_device_count(void);
/* The system's function. It ends the program, and says why, if there is none of that name. */
void *drop_in_umad_function(const char *name);

/* NOLINTBEGIN(bugprone-macro-parentheses): `arguments` has its own */
#define UMAD_FORWARD(name, arguments) \
	do { \
		if (drop_in_umad_device_count() == 0) \
			return ((__typeof__(&(name)))drop_in_umad_function(#name))arguments; \
	} while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These return 0, or a negative errno as libibumad does. */

/* Sets errno to `error`, and prints its reason where the program would not know it. */
int drop_in_umad_result(int error);
/* NULL is the first device, and port 0 any port. `*mads` is the socket for received messages. */
int drop_in_umad_connect(const char *ca_name, int portnum, int *connection, int *mads);
/* `bytes` are those of the request's message. */
int drop_in_umad_call(int connection, const struct uroce_umad_request *request, const void *bytes,
		      struct uroce_umad_reply *reply);

#endif
