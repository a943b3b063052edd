/* SPDX-License-Identifier: BSD-3-Clause */

/* Options from an INI file, under the names of their flags. */

#ifndef UROCE_CONFIG_H
#define UROCE_CONFIG_H

#include <getopt.h>

/* One file may set a key in several of these, and the last setting counts. */
enum config_section {
	CONFIG_SERVE,	/* [serve], or before any section */
	CONFIG_FAMILY,	/* such as [kv] */
	CONFIG_COMMAND, /* such as [kv serve] or [perf] */
	CONFIG_SECTIONS,
};

typedef void config_take_fn(void *arg, int option, enum config_section section);

/*
 * Gives each setting under [serve], or the running command's name, to `take`, with `optarg`
 * set, just as an option would be. Exits, naming the file and the line, if anything is wrong.
 */
void config_read(const char *path, const struct option *options, config_take_fn *take, void *arg);

#endif
