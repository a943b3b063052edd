/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Foreign memory is that of another process: a client of the daemon. Copies to and from it are
 * queued, and made in batches by system calls.
 */

#ifndef UROCE_HOST_FOREIGN_H
#define UROCE_HOST_FOREIGN_H

#include <sys/types.h>

#include "core/memory.h"

#define UROCE_FOREIGN_COPIES 128
#define UROCE_SHARED_BLOCKS 64

/* Pages that both processes have mapped, so that copying them needs no system call. */
struct uroce_shared_block {
	uint64_t addr; /* in the program */
	uint64_t size;
	/* Where this process has them. */
	uint8_t *mapped;
};

struct uroce_foreign_mem;

/* Called around each system call, which can block for as long as the program's page faults do. */
struct uroce_copy_hooks {
	bool (*begin)(struct uroce_foreign_mem *mem); /* false makes the copy fail */
	void (*end)(struct uroce_foreign_mem *mem);
};

struct uroce_foreign_mem {
	struct uroce_mem mem;
	const struct uroce_copy_hooks *hooks; /* the owner sets it, before the first copy */
	bool not_permitted;		      /* process_vm_readv() has failed with EPERM */
	pid_t pid;	/* for process_vm_readv() and _writev(); 0 if they may not be used */
	int fd;		/* its /proc/self/mem, which is slower, and needs no permission; or -1 */
	uint64_t guard; /* a byte that the program has mapped for us, at a random address */
	bool writing;	/* the direction of all copies in `queue` */
	unsigned int count;
	unsigned int block_count;
	struct uroce_shared_block blocks[UROCE_SHARED_BLOCKS];
	struct uroce_copy queue[UROCE_FOREIGN_COPIES];
};

/*
 * Whether `fd` is some process's /proc/PID/mem. It must be checked, because other files in /proc
 * would act with the daemon's privileges.
 */
bool uroce_is_memory_file(int fd);

/*
 * Finds out whether `pid` or `fd` reaches the program. The program proves which it is by holding
 * `nonce` at `nonce_at`, and the guard byte follows that. Returns 0, or EPERM with a reason. `fd`
 * stays the caller's to close.
 */
int uroce_foreign_init(struct uroce_foreign_mem *mem, pid_t pid, int fd, uint64_t nonce_at,
		       uint64_t nonce);

#endif
