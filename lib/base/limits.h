/* SPDX-License-Identifier: BSD-3-Clause */

/* The limits that both a program and the engine enforce. doc/limits.md lists them all. */

#ifndef UROCE_BASE_LIMITS_H
#define UROCE_BASE_LIMITS_H

#include <stdint.h>

#define UROCE_MAX_MESSAGE (UINT32_C(1) << 31)
#define UROCE_MAX_MTU 4096
#define UROCE_MAX_SGE 16
#define UROCE_MAX_INLINE 976 /* what a 1 KiB work request has room for */
#define UROCE_MAX_WR 32768
#define UROCE_MAX_CQE (1 << 22)
#define UROCE_MAX_RD_ATOMIC 128
#define UROCE_RNIC_RD_ATOMIC 16		  /* what a ConnectX accepts */
#define UROCE_MAX_UNREAD_EVENTS (1 << 22) /* in one event queue, beyond those in its ring */
#define UROCE_MAX_GIDS 16
#define UROCE_MAX_LANES 16
#define UROCE_MAX_DEVICES 8  /* of one daemon */
#define UROCE_MAX_TENANTS 64 /* of one daemon, counting its own programs as one */
#define UROCE_CLASSES 8	     /* traffic classes */
#define UROCE_MAX_GROUPS 1024
#define UROCE_MAX_GROUP_QPS 256
#define UROCE_MAX_MODERATION UINT16_MAX /* both its count, and its period in microseconds */

/* For each context. */
#define UROCE_MAX_QP (1 << 17)
#define UROCE_MAX_DEVICE_MEMORY (128 << 10)
/* MRs and memory windows together. */
#define UROCE_MAX_KEYS (1 << 20)
#define UROCE_MAX_OBJECTS (1 << 18) /* of each other kind of object */

/* For each lane. */
#define UROCE_BURST 32 /* frames that are received or built at once */
#define UROCE_MAX_LANE_QP (1 << 18)

#endif
