/* SPDX-License-Identifier: BSD-3-Clause */

#include "nvme/disk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "fabric/fabric.h"

/* A target that has been killed keeps its lock until the kernel has finished its writes. */
#define LOCK_TRIES 20
#define LOCK_RETRY_US 50000
#define ZEROES_SIZE (256 * 1024)

static int
fail_to(const struct nvme_disk *disk, const char *doing)
{
	return uroce_fail(errno, "cannot %s %s: %s", doing, disk->path, strerror(errno));
}

static int
lock(const struct nvme_disk *disk)
{
	for (int tries = 1;
	     flock(disk->fd, (disk->is_read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0; tries++) {
		if (errno != EWOULDBLOCK)
			return fail_to(disk, "lock");
		if (tries == LOCK_TRIES)
			return uroce_fail(EBUSY, "%s is in use by another target or namespace",
					  disk->path);
		usleep(LOCK_RETRY_US);
	}
	return 0;
}

/* A new file's name and size must be as durable as the blocks that are flushed into it. */
static int
grow(const struct nvme_disk *disk)
{
	if (ftruncate(disk->fd, (off_t)disk->size) != 0 || syncfs(disk->fd) != 0)
		return fail_to(disk, "enlarge");
	return 0;
}

static int
settle_size(struct nvme_disk *disk, bool is_device)
{
	off_t size = lseek(disk->fd, 0, SEEK_END);

	if (size < 0)
		return fail_to(disk, "measure");
	if (disk->size != 0 && disk->size < (uint64_t)size)
		return uroce_fail(ERANGE,
				  "%s has %jd bytes, and is never shrunk: leave its size out",
				  disk->path, (intmax_t)size);
	if (disk->size > (uint64_t)size && (is_device || disk->is_read_only))
		return uroce_fail(ERANGE, "%s has %jd bytes, and cannot grow: leave its size out",
				  disk->path, (intmax_t)size);
	if (disk->size > (uint64_t)size)
		return grow(disk);
	disk->size = size - size % disk->block_size;
	return disk->size != 0 ? 0
			       : uroce_fail(ERANGE, "%s is smaller than a block: give it a size",
					    disk->path);
}

/*
 * A file is known by its inode and the nanosecond of its birth. Those survive a rename, and a copy
 * has others: a host would take two disks with one UUID for two paths to one disk. A device, or a
 * file with no time of birth, is known by its machine and its path.
 */
static void
identify(struct nvme_disk *disk, const struct statx *status)
{
	static const uuid_t name_space = {0x6b, 0x1d, 0x93, 0x5e, 0x27, 0xc4, 0x4f, 0x0a,
					  0x9d, 0x31, 0x58, 0xe2, 0x7a, 0x06, 0xb4, 0xcf};
	char name[2 * PATH_MAX + 128] = "", directory[PATH_MAX] = "";
	FILE *machine;

	if (S_ISREG(status->stx_mode) && (status->stx_mask & STATX_BTIME) &&
	    status->stx_btime.tv_sec != 0) {
		snprintf(name, sizeof(name), "%ju %jd.%09u", (uintmax_t)status->stx_ino,
			 (intmax_t)status->stx_btime.tv_sec, status->stx_btime.tv_nsec);
	} else {
		if ((machine = fopen("/etc/machine-id", "re")) == NULL ||
		    fscanf(machine, "%32s", name) != 1)
			gethostname(name, HOST_NAME_MAX + 1);
		if (machine != NULL)
			fclose(machine);
		if (*disk->path != '/' && getcwd(directory, sizeof(directory)) == NULL)
			*directory = '\0';
		snprintf(name + strlen(name), sizeof(name) - strlen(name), " %s/%s", directory,
			 disk->path);
	}
	uuid_generate_sha1(disk->uuid, name_space, name, strlen(name));
}

/* Before Linux 6.1 the alignment that O_DIRECT needs cannot be asked, so it is not used. */
static bool
allows_direct(const struct nvme_disk *disk, const struct statx *status)
{
	return (status->stx_mask & STATX_DIOALIGN) && status->stx_dio_offset_align != 0 &&
	       status->stx_dio_offset_align <= disk->block_size &&
	       status->stx_dio_mem_align <= NVME_BUFFER_ALIGN;
}

static int
prepare_file(struct nvme_disk *disk)
{
	struct statx status;
	int error;

	if (statx(disk->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_DIOALIGN,
		  &status) != 0)
		return fail_to(disk, "examine");
	if (!S_ISREG(status.stx_mode) && !S_ISBLK(status.stx_mode))
		return uroce_fail(ENOTBLK, "%s is neither a file nor a block device", disk->path);
	if ((error = lock(disk)) != 0 || (error = settle_size(disk, S_ISBLK(status.stx_mode))) != 0)
		return error;
	identify(disk, &status);
	disk->is_direct = allows_direct(disk, &status) && fcntl(disk->fd, F_SETFL, O_DIRECT) == 0;
	if (!disk->is_direct)
		fcntl(disk->fd, F_SETFL, 0);
	return 0;
}

static int
open_file(struct nvme_disk *disk)
{
	/* O_NONBLOCK is in case it is a FIFO. O_EXCL refuses a block device that is mounted. */
	int flags = O_CLOEXEC | O_NONBLOCK | (disk->is_read_only ? O_RDONLY : O_RDWR | O_EXCL);
	bool is_new = false;
	int error;

	disk->fd = open(disk->path, flags);
	if (disk->fd < 0 && errno == ENOENT && !disk->is_read_only) {
		if (disk->size == 0)
			return uroce_fail(ENOENT, "%s does not exist: to make it, give its size",
					  disk->path);
		is_new = (disk->fd = open(disk->path, flags | O_CREAT, 0600)) >= 0;
	}
	if (disk->fd < 0 && errno == EBUSY)
		return uroce_fail(EBUSY, "%s is mounted, or in use by another target", disk->path);
	if (disk->fd < 0)
		return fail_to(disk, "open");
	if ((error = prepare_file(disk)) == 0)
		return 0;
	if (is_new && error != EBUSY)
		unlink(disk->path);
	close(disk->fd);
	return error;
}

int
uroce_nvme_disk_open(struct nvme_disk *disk)
{
	if (disk->size % disk->block_size != 0)
		return uroce_fail(ERANGE, "a size of %" PRIu64 " is no multiple of the block, %u",
				  disk->size, disk->block_size);
	if (disk->path != NULL)
		return open_file(disk);
	uuid_generate_random(disk->uuid);
	return (disk->memory = uroce_map_anonymous(disk->size)) != NULL ? 0 : ENOMEM;
}

static int
flush(struct nvme_disk *disk)
{
	int error = fdatasync(disk->fd) == 0 ? 0 : errno;

	if (error != 0)
		disk->has_lost_writes = true;
	return error == 0 && disk->has_lost_writes ? EIO : error;
}

int
uroce_nvme_disk_close(struct nvme_disk *disk)
{
	int error;

	if (disk->memory != NULL)
		return munmap(disk->memory, disk->size);
	errno = disk->is_read_only ? 0 : flush(disk);
	error = errno != 0 ? fail_to(disk, "flush") : 0;
	close(disk->fd);
	return error;
}

static int
transfer(const struct nvme_io *io, uint8_t *buffer, uint64_t offset, uint64_t len)
{
	for (uint64_t done = 0; done < len;) {
		ssize_t moved = io->op == NVME_IO_READ ? pread(io->disk->fd, buffer + done,
							       len - done, (off_t)(offset + done))
						       : pwrite(io->disk->fd, buffer + done,
								len - done, (off_t)(offset + done));

		/* Nothing is read if someone has truncated the file. */
		if (moved == 0 || (moved < 0 && errno != EINTR))
			return moved == 0 ? EIO : errno;
		done += UROCE_MAX(moved, 0);
	}
	return 0;
}

static bool
try_fallocate(const struct nvme_io *io, int mode)
{
	return fallocate(io->disk->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)io->offset,
			 (off_t)io->len) == 0;
}

/* File systems and devices have either way of zeroing, or both, or neither. */
static int
zero(const struct nvme_io *io)
{
	static _Alignas(NVME_PAGE_SIZE) uint8_t zeroes[ZEROES_SIZE];
	int error = 0;

	if ((io->op == NVME_IO_DEALLOCATE && try_fallocate(io, FALLOC_FL_PUNCH_HOLE)) ||
	    try_fallocate(io, FALLOC_FL_ZERO_RANGE))
		return 0;
	for (uint64_t done = 0; error == 0 && done < io->len; done += sizeof(zeroes))
		error = transfer(io, zeroes, io->offset + done,
				 UROCE_MIN(io->len - done, sizeof(zeroes)));
	return error;
}

static void
execute_in_memory(const struct nvme_io *io)
{
	uint8_t *blocks = io->disk->memory + io->offset;

	if (io->op == NVME_IO_READ)
		memcpy(io->buffer, blocks, io->len);
	else if (io->op == NVME_IO_WRITE)
		memcpy(blocks, io->buffer, io->len);
	else if (io->op != NVME_IO_FLUSH)
		memset(blocks, 0, io->len);
}

void
uroce_nvme_disk_execute(struct nvme_io *io)
{
	io->error = 0;
	if (io->disk->memory != NULL) {
		execute_in_memory(io);
		return;
	}
	if (io->op == NVME_IO_READ || io->op == NVME_IO_WRITE)
		io->error = transfer(io, io->buffer, io->offset, io->len);
	else if (io->op != NVME_IO_FLUSH)
		io->error = zero(io);
	if (io->error == 0 && (io->op == NVME_IO_FLUSH || io->is_fua))
		io->error = flush(io->disk);
}
