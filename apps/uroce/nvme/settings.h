/* SPDX-License-Identifier: BSD-3-Clause */

/* The namespaces of 'uroce nvme serve', from flags and from a configuration file. */

#ifndef UROCE_NVME_SETTINGS_H
#define UROCE_NVME_SETTINGS_H

#include "common/options.h"
#include "nvme/setup.h"

struct namespace_settings {
	struct nvme_namespace_conf conf;
	const char *section; /* its name, if it has a section of its own */
	bool has_disk;
	bool is_from_file;
};

/* The first member of the structure that the command's options fill. */
struct namespace_list {
	unsigned int count;
	struct namespace_settings each[NVME_MAX_NAMESPACES];
};

/* Fills a struct namespace_settings. A command includes it through namespaces_take(). */
extern const struct cli_option namespace_options[];

cli_take_fn namespaces_take;
cli_find_section_fn namespaces_find_section;
/* Exits unless there is one, and each has a disk. */
void namespaces_check(const struct namespace_list *list);

#endif
