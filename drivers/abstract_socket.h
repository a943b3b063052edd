/* SPDX-License-Identifier: BSD-3-Clause */

/* Unix sockets with abstract names, which leave no file behind. Two ports meet on one. */
#ifndef UROCE_DRIVERS_ABSTRACT_SOCKET_H
#define UROCE_DRIVERS_ABSTRACT_SOCKET_H

#include <stdbool.h>

/* Binds and listens, or connects. Returns a nonblocking socket, or -1 with errno set. */
int uroce_abstract_socket_open(const char *name, bool listening);

/*
 * Such a socket has no permissions, so its peer's user is checked instead. Returns `fd`, or closes
 * it and returns -1. `fd` may be -1.
 */
int uroce_abstract_socket_check_user(int fd);

#endif
