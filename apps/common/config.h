/* SPDX-License-Identifier: BSD-3-Clause */

/* Reads options from an INI file, where each key is the name of a flag. */

#ifndef UROCE_COMMON_CONFIG_H
#define UROCE_COMMON_CONFIG_H

#include "common/options.h"

/* The sections that apply to a command. If several set one key, the last in the file counts. */
enum config_section {
	CONFIG_SERVE,	/* [serve], or before any section */
	CONFIG_FAMILY,	/* such as [kv] */
	CONFIG_COMMAND, /* such as [kv serve] or [perf] */
	CONFIG_SECTIONS,
};

/* `key` is an index into the keys. `value` lasts as long as the process. */
typedef void config_setting_fn(unsigned int key, const char *value, enum config_section section);

struct config_reader {
	const char *const *keys; /* a NULL among them is skipped */
	unsigned int key_count;
	config_setting_fn *on_setting;
	/* As in struct cli_syntax. */
	cli_find_section_fn *find_section;
	void *target;
};

/*
 * Applies each setting that is for the running command. If anything is wrong, it exits with a
 * message that names the file and the line.
 */
void config_read(const char *path, const struct config_reader *reader);

#endif
