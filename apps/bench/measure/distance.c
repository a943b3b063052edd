/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/distance.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "bench/measure/timing.h"

/* The median of the batches leaves out any in which a thread lost its CPU. */
#define BATCHES 15
#define ROUND_TRIPS 100

/* On a busy machine the two threads may seldom have their CPUs at the same time. */
#define GIVE_UP_NS (100 * UROCE_MS)
#define SPINS_FOR_THE_CLOCK 4096

struct ball {
	alignas(2 * UROCE_CACHE_LINE) _Atomic unsigned int hits;
	alignas(2 * UROCE_CACHE_LINE) uint64_t give_up_ns;
};

/* Returns false if it has given up. */
static bool
hit_back(struct ball *ball, unsigned int awaited)
{
	for (unsigned int spins = 1;
	     atomic_load_explicit(&ball->hits, memory_order_relaxed) != awaited; spins++)
		if (spins % SPINS_FOR_THE_CLOCK == 0 && clock_ns() > ball->give_up_ns)
			return false;
	atomic_store_explicit(&ball->hits, awaited + 1, memory_order_relaxed);
	return true;
}

static void *
play_other_end(void *ball)
{
	for (unsigned int i = 0; i < BATCHES * ROUND_TRIPS && hit_back(ball, 2 * i + 1);)
		i++;
	return NULL;
}

/* Returns false if it has given up. */
static bool
play(struct ball *ball, double times[BATCHES])
{
	for (unsigned int batch = 0; batch < BATCHES; batch++) {
		uint64_t start_ns = clock_ns();

		for (unsigned int i = 0; i < ROUND_TRIPS; i++)
			if (!hit_back(ball, 2 * (batch * ROUND_TRIPS + i)))
				return false;
		times[batch] = (double)(clock_ns() - start_ns) / (2 * ROUND_TRIPS);
	}
	return true;
}

double
distance_to(int cpu)
{
	struct ball ball = {0, clock_ns() + GIVE_UP_NS};
	bool played;
	double times[BATCHES];
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t cpus;
	int error;

	if (cpu == sched_getcpu())
		return NAN;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	pthread_attr_init(&attr);
	pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	error = pthread_create(&thread, &attr, play_other_end, &ball);
	pthread_attr_destroy(&attr);
	if (error != 0)
		return NAN;
	played = play(&ball, times);
	pthread_join(thread, NULL);
	return played ? median(times, BATCHES) : NAN;
}
