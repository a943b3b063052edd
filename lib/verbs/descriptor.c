/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct uroce_descriptor
uroce_descriptor_adopt(int fd)
{
	int moved = fd <= STDERR_FILENO ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
	struct stat status = {0};

	if (moved >= 0) {
		close(fd);
		fd = moved;
	}
	fstat(fd, &status);
	return (struct uroce_descriptor){fd, status.st_dev, status.st_ino};
}

bool
uroce_descriptor_is_ours(const struct uroce_descriptor *descriptor)
{
	struct stat status;

	return descriptor->fd >= 0 && fstat(descriptor->fd, &status) == 0 &&
	       status.st_dev == descriptor->device && status.st_ino == descriptor->inode;
}

void
uroce_descriptor_close(struct uroce_descriptor *descriptor)
{
	if (uroce_descriptor_is_ours(descriptor))
		close(descriptor->fd);
	descriptor->fd = -1;
}
