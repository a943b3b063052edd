/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A tenant's view of sysfs and /dev: a directory beside its socket, with real files laid out as
 * Linux has them. The preloaded library redirects programs' paths into it, and asks for an update
 * each time. sysfs.c keeps the directory, and sysfs_files.c says what is in it.
 */

#ifndef UROCE_DAEMON_SYSFS_H
#define UROCE_DAEMON_SYSFS_H

#include <limits.h>

#include "daemon/daemon_pvt.h"
#include "monitor/snapshot.h"

struct uroce_sysfs {
	char path[PATH_MAX];
	int root;  /* -1 until a program first looks */
	int error; /* the errno of a file that this update could not write */
	bool is_shown;
	uint64_t counters_due_ns;
	/* What each device's files were last written from. */
	struct uroce_sysfs_device {
		struct uroce_sysfs_state {
			struct uroce_address addresses[UROCE_MAX_GIDS];
			uint32_t address_count;
			uint32_t link_up;
			struct uroce_ib_port ib;
		} shown;
		struct uroce_snapshot *counted; /* or NULL */
	} devices[UROCE_MAX_DEVICES];
};

/* Each takes a path as programs know it, and makes the directories that lead to it. */
uroce_printf(3) void uroce_sysfs_write(struct uroce_sysfs *sysfs, const char *path,
				       const char *format, ...);
void uroce_sysfs_link(struct uroce_sysfs *sysfs, const char *path, const char *target);
/* With all that is below it. */
void uroce_sysfs_remove(struct uroce_sysfs *sysfs, const char *path);

/* sysfs_files.c */

/* The files that never change. */
void uroce_sysfs_write_device(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device);
/* Those that follow `shown`. */
void uroce_sysfs_write_port(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device);
/* Only the counters that differ from `before`, unless that is NULL. */
void uroce_sysfs_write_counters(struct uroce_sysfs *sysfs, const struct uroce_snapshot *now,
				const struct uroce_snapshot *before);

#endif
