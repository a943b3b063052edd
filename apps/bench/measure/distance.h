/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How far apart two cores are: the time that a cache line takes from one to the other. On a virtual
 * machine it can change several times a second, as the host moves the virtual CPUs, and most
 * figures change with it.
 */
#ifndef UROCE_BENCH_MEASURE_DISTANCE_H
#define UROCE_BENCH_MEASURE_DISTANCE_H

/* In nanoseconds, from the calling thread's CPU to `cpu`. NaN if that is the same, or is busy. */
double distance_to(int cpu);

#endif
