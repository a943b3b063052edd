/* SPDX-License-Identifier: BSD-3-Clause */

/* Options from an INI file, under the names of their flags. */

#ifndef UROCE_CONFIG_H
#define UROCE_CONFIG_H

#include <getopt.h>

/*
 * Gives each setting under [serve], or the running command's name, to `take`, with `optarg`
 * set, just as an option would be. Exits, naming the file and the line, if anything is wrong.
 */
void config_read(const char *path, const struct option *options,
		 void (*take)(void *arg, int option), void *arg);

#endif
