/* SPDX-License-Identifier: BSD-3-Clause */

/* Finding the daemon, and being let in. */

#ifndef UROCE_VERBS_HELLO_H
#define UROCE_VERBS_HELLO_H

#include "verbs/message.h"

/* Returns the socket, or -1 with a reason: ENODEV if no daemon is up, and one may be started. */
int uroce_hello(struct uroce_hello *hello, const struct uroce_fds *given,
		struct uroce_fds *received);

#endif
