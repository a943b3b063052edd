/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * ENA's driver notices a dead device only in an rte_timer, which it arms on the lcore that starts
 * the ethdev. So a thread of our own starts it, as an lcore, and then runs that lcore's timers.
 * No polling lcore pays for them, and a program's own timers are left alone.
 */

#ifndef UROCE_DRIVERS_NIC_TIMERS_H
#define UROCE_DRIVERS_NIC_TIMERS_H

#include <stdint.h>

struct uroce_nic_timers;

/* Returns as rte_eth_dev_start() does. Sets `*timers_out` only if it succeeds. */
int uroce_nic_timers_start(struct uroce_nic_timers **timers_out, uint16_t port_id);

/* After the ethdev has stopped. `timers` may be NULL. */
void uroce_nic_timers_stop(struct uroce_nic_timers *timers);

#endif
