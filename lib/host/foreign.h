/* SPDX-License-Identifier: BSD-3-Clause */

/* The memory of another process, reached by batched system calls. */

#ifndef UROCE_HOST_FOREIGN_H
#define UROCE_HOST_FOREIGN_H

#include <sys/types.h>

#include "transport/memory.h"

#define UROCE_FOREIGN_COPIES 128
#define UROCE_SHARED_BLOCKS 64

/* Pages that both processes map, which need no system call. */
struct uroce_shared_block {
	uint64_t addr; /* the program's */
	uint64_t size;
	uint8_t *mapped;
};

struct uroce_foreign_mem;

/* Called around each system call, which can block for as long as the program's page faults do. */
struct uroce_copy_hooks {
	bool (*begin)(struct uroce_foreign_mem *mem); /* false fails the copy */
	void (*end)(struct uroce_foreign_mem *mem);
};

struct uroce_foreign_mem {
	struct uroce_mem mem;
	const struct uroce_copy_hooks *hooks; /* the owner sets it, before the first copy */
	bool not_permitted;		      /* process_vm_readv() was not permitted */
	pid_t pid;	/* for process_vm_readv() and _writev(); 0 if they may not be used */
	int fd;		/* its /proc/self/mem, which is slower, and needs no permission; or -1 */
	uint64_t guard; /* a byte that the program has mapped for us, at a random address */
	bool writing;	/* the queue holds copies in one direction */
	unsigned int count;
	unsigned int block_count;
	struct uroce_shared_block blocks[UROCE_SHARED_BLOCKS];
	struct uroce_copy queue[UROCE_FOREIGN_COPIES];
};

/* Whether it is some process's /proc/PID/mem. Other files there act with their reader's rights. */
bool uroce_is_memory_file(int fd);

/*
 * Finds a way that reaches the process which has `nonce` at `nonce_at`, and a spare byte after it.
 * Returns 0, or EPERM with a reason. `fd` stays the caller's to close.
 */
int uroce_foreign_init(struct uroce_foreign_mem *mem, pid_t pid, int fd, uint64_t nonce_at,
		       uint64_t nonce);

#endif
