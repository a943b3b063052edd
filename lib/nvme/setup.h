/* SPDX-License-Identifier: BSD-3-Clause */

/* Gives a target its subsystems and namespaces, before it serves. */

#ifndef UROCE_NVME_SETUP_H
#define UROCE_NVME_SETUP_H

#include "nvme/target.h"

#define NVME_DEFAULT_IO_QUEUES 8
#define NVME_MAX_HOSTS 64 /* that one namespace's configuration allows */

/* Its texts must outlast the target. */
struct nvme_namespace_conf {
	struct nvme_disk disk; /* not yet opened. A block size of 0 is 512 */
	/* NULL for the subsystem of the namespace before; the first one's is named after its UUID.
	 */
	const char *nqn;
	const char *uuid; /* NULL for the disk's own */
	/* These are allowed into its whole subsystem. */
	const char *hosts[NVME_MAX_HOSTS];
	unsigned int host_count;
};

/* Opens the disk. Returns 0, or an errno with a reason. */
int uroce_nvme_target_add(struct nvme_target *target, const struct nvme_namespace_conf *conf);
/* Flushes and closes the disks. Returns 0, or the errno of one that has failed, with a reason. */
int uroce_nvme_target_clear(struct nvme_target *target);

#endif
