/* SPDX-License-Identifier: BSD-3-Clause */

/* What a namespace's blocks are kept on: a file, a block device or memory. */

#ifndef UROCE_NVME_DISK_H
#define UROCE_NVME_DISK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "nvme/spec.h"

/* Every buffer that is given to a disk is aligned to this, for O_DIRECT. */
#define NVME_BUFFER_ALIGN 512

struct nvme_disk {
	const char *path; /* NULL for memory */
	uint64_t size;	  /* in bytes; before it is opened, the size wanted or 0 */
	uint32_t block_size;
	bool is_read_only;

	uint8_t *memory;
	int fd;
	bool is_direct;
	uint8_t uuid[NVME_UUID_SIZE]; /* the same each time that this file is opened */
	/* Linux reports a failed write-back once and drops the data, so every later flush fails. */
	_Atomic bool has_lost_writes;
};

enum nvme_io_op {
	NVME_IO_NONE,
	NVME_IO_READ,
	NVME_IO_FLUSH,
	/* Those from here on change blocks. */
	NVME_IO_WRITE,
	NVME_IO_WRITE_ZEROES,
	NVME_IO_DEALLOCATE, /* the blocks then read as zeros */
};

struct nvme_io {
	struct nvme_disk *disk;
	enum nvme_io_op op;
	bool is_fua; /* it completes only once it is durable */
	uint64_t offset, len;
	uint8_t *buffer;
	int error; /* an errno, once it has completed */
	STAILQ_ENTRY(nvme_io) link;
};

STAILQ_HEAD(nvme_ios, nvme_io);

/* Runs one polling thread's I/Os, in any order. Neither call blocks. */
struct nvme_disk_queue {
	void (*submit)(struct nvme_disk_queue *queue, struct nvme_io *io);
	/* Starts what has been submitted, and appends what has completed to `done`. */
	void (*poll)(struct nvme_disk_queue *queue, struct nvme_ios *done);
	/* Readable when an I/O completes, or -1. The second is an eventfd, for the caller to read.
	 */
	int ring_fd, wake_fd;
};

/* disk.c. Opening returns 0, or an errno with a reason. Closing flushes, and returns the same. */
int uroce_nvme_disk_open(struct nvme_disk *disk);
int uroce_nvme_disk_close(struct nvme_disk *disk);
/* Does the whole I/O, and sets its `error`. It may block. */
void uroce_nvme_disk_execute(struct nvme_io *io);

/* disk_queue.c. NULL, with a reason. A queue is closed when all its I/Os have completed. */
struct nvme_disk_queue *uroce_nvme_disk_queue_open(void);
void uroce_nvme_disk_queue_close(struct nvme_disk_queue *base);

#endif
