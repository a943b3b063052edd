/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/nic_timers.h"

#include <pthread.h>
#include <rte_ethdev.h>
#include <rte_timer.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define PERIOD_US 50000

struct uroce_nic_timers {
	pthread_t thread;
	uint16_t port_id;
	int result; /* of the start; valid once `started` is posted */
	sem_t started;
	_Atomic bool stopping;
};

static void *
run(void *arg)
{
	struct uroce_nic_timers *timers = arg;

	timers->result =
		rte_thread_register() == 0 ? rte_eth_dev_start(timers->port_id) : -rte_errno;
	sem_post(&timers->started);
	for (; timers->result == 0 && !timers->stopping; usleep(PERIOD_US))
		rte_timer_manage();
	rte_thread_unregister();
	return NULL;
}

int
uroce_nic_timers_start(struct uroce_nic_timers **timers_out, uint16_t port_id)
{
	struct uroce_nic_timers *timers = calloc(1, sizeof(*timers));
	int result;

	if (timers == NULL)
		return -ENOMEM;
	timers->port_id = port_id;
	sem_init(&timers->started, 0, 0);
	result = -pthread_create(&timers->thread, NULL, run, timers);
	if (result != 0) {
		free(timers);
		return result;
	}
	while (sem_wait(&timers->started) != 0)
		continue;
	result = timers->result;
	if (result == 0)
		*timers_out = timers;
	else
		uroce_nic_timers_stop(timers);
	return result;
}

void
uroce_nic_timers_stop(struct uroce_nic_timers *timers)
{
	if (timers == NULL)
		return;
	timers->stopping = true;
	pthread_join(timers->thread, NULL);
	sem_destroy(&timers->started);
	free(timers);
}
