/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/memfd.h"

#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIXED_SIZE (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int
uroce_memfd_open(uint64_t size)
{
	int fd = memfd_create("uroce-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || (ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, FIXED_SIZE) == 0))
		return fd;
	close(fd);
	return -1;
}

void *
uroce_memfd_create(uint64_t size, bool writable_by_others, int *fd)
{
	void *memory = MAP_FAILED;

	*fd = memfd_create("uroce", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (*fd < 0)
		return NULL;
	if (ftruncate(*fd, (off_t)size) == 0)
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	if (memory != MAP_FAILED &&
	    fcntl(*fd, F_ADD_SEALS, FIXED_SIZE | (writable_by_others ? 0 : F_SEAL_FUTURE_WRITE)) ==
		    0)
		return memory;
	if (memory != MAP_FAILED)
		munmap(memory, size);
	close(*fd);
	return NULL;
}
