/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A descriptor that the library keeps inside a program. The program may close it, as daemons close
 * everything, and then get the same number for a file of its own. So the library checks before each
 * use that the number still names its file.
 */

#ifndef UROCE_VERBS_DESCRIPTOR_H
#define UROCE_VERBS_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/types.h>

struct uroce_descriptor {
	int fd; /* -1 for none */
	dev_t device;
	ino_t inode;
};

/* Takes `fd` over. If it has the number of a closed standard stream, it is given another. */
struct uroce_descriptor uroce_descriptor_adopt(int fd);

/* Whether the number still names the same file. All eventfds and epoll sets count as one file. */
bool uroce_descriptor_is_ours(const struct uroce_descriptor *descriptor);

/* Closes it, if it is still ours. */
void uroce_descriptor_close(struct uroce_descriptor *descriptor);

#endif
