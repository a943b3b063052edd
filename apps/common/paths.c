/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/paths.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

bool paths_is_uroce;

/*
 * Finds the first of `candidates` that contains `file`. A candidate is relative to the running
 * program's directory, except for the last, which is the configured one and is absolute.
 */
static int
find_directory(const char *const *candidates, size_t count, const char *file,
	       char directory[PATH_MAX])
{
	char self[PATH_MAX], path[2 * PATH_MAX];
	const char *own_directory;
	struct stat status;

	if (realpath("/proc/self/exe", self) == NULL)
		return uroce_fail(errno, "cannot find itself in /proc/self/exe: %s",
				  strerror(errno));
	own_directory = dirname(self);
	for (size_t i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "%s/%s", i + 1 < count ? own_directory : "",
			 candidates[i]);
		if (realpath(path, directory) == NULL)
			continue;
		snprintf(path, sizeof(path), "%s/%s", directory, file);
		if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
			return 0;
	}
	return uroce_fail(ENOENT, "%s is not in %s, nor near %s: install uroce again", file,
			  candidates[count - 1], own_directory);
}

int
paths_find_private_directory(const char *file, char directory[PATH_MAX])
{
	static const char *const candidates[] = {"apps", UROCE_BIN_TO_PRIVATE, UROCE_PRIVATE_DIR};

	return find_directory(candidates, UROCE_DIM(candidates), file, directory);
}

int
paths_find_uroce(char path[PATH_MAX])
{
	static const char *const candidates[] = {"..", UROCE_PRIVATE_TO_BIN, UROCE_BIN_DIR};
	int error;

	if (paths_is_uroce && realpath("/proc/self/exe", path) != NULL)
		return 0;
	error = find_directory(candidates, UROCE_DIM(candidates), "uroce", path);
	if (error == 0)
		snprintf(path + strlen(path), PATH_MAX - strlen(path), "/uroce");
	return error;
}
