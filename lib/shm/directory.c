/* SPDX-License-Identifier: BSD-3-Clause */

#include "shm/directory.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

bool
uroce_shm_wake(struct uroce_shm_signal *signal, enum uroce_shm_wake why)
{
	signal->word++;
	return syscall(SYS_futex, &signal->word, FUTEX_WAKE_BITSET, INT32_MAX, NULL, NULL, why) > 0;
}

void
uroce_shm_wait(struct uroce_shm_signal *signal, uint32_t expected, unsigned int which,
	       uint64_t until_ns)
{
	struct timespec until = {(time_t)(until_ns / UROCE_SECOND),
				 (long)(until_ns % UROCE_SECOND)};

	syscall(SYS_futex, &signal->word, FUTEX_WAIT_BITSET, expected, &until, NULL, which);
}
