/* SPDX-License-Identifier: BSD-3-Clause */

/* Numbers that are hard to predict, for keys and QP numbers. */
#ifndef UROCE_HOST_RANDOM_H
#define UROCE_HOST_RANDOM_H

#include <stdint.h>

/* As `random` in struct uroce_device_conf. */
uint32_t uroce_system_random(void *unused);

#endif
