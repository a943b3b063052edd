/* SPDX-License-Identifier: BSD-3-Clause */

/* The process's id, for calls that are too frequent to ask the kernel. */
#ifndef UROCE_VERBS_PID_H
#define UROCE_VERBS_PID_H

#include <sys/types.h>

/* As getpid(). */
pid_t uroce_getpid(void);

#endif
