/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/pmd.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <rte_config.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * Each driver describes itself in a string of JSON, for dpdk-pmdinfo.py. It has the form
 * {"name": "net_x", ..., "pci_ids": [[VENDOR, DEVICE, SUBSYSTEM_VENDOR, SUBSYSTEM_DEVICE], ...]}.
 */
static const char info_start[] = "PMD_INFO_STRING= {\"name\": \"";

/* Only the development package has the link with no version, and EAL does not need it. */
#define LIBRARY(name) RTE_EAL_PMD_PATH "/librte_" name ".so.*.*"

bool
uroce_pmd_directory_exists(void)
{
	return access(RTE_EAL_PMD_PATH, F_OK) == 0;
}

bool
uroce_pmd_is_installed(const char *name)
{
	char pattern[PATH_MAX];
	glob_t found;
	bool installed;

	snprintf(pattern, sizeof(pattern), LIBRARY("%s"), name);
	installed = glob(pattern, 0, NULL, &found) == 0;
	globfree(&found);
	return installed;
}

static void
search_bytes(const char *at, const char *end, const char *id, struct uroce_pmd_name *name)
{
	while ((at = memmem(at, end - at, info_start, strlen(info_start))) != NULL) {
		at += strlen(info_start);
		if (memchr(at, '\0', end - at) != NULL && strstr(at, id) != NULL) {
			snprintf(name->text, sizeof(name->text), "%.*s", (int)strcspn(at, "\""),
				 at);
			return;
		}
	}
}

static void
search_library(const char *path, const char *id, struct uroce_pmd_name *name)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	char *bytes;

	if (fd < 0)
		return;
	if (fstat(fd, &status) == 0 &&
	    (bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)) != MAP_FAILED) {
		search_bytes(bytes, bytes + status.st_size, id, name);
		munmap(bytes, status.st_size);
	}
	close(fd);
}

struct uroce_pmd_name
uroce_pmd_for_pci(unsigned long vendor, unsigned long device)
{
	struct uroce_pmd_name name = {""};
	glob_t found;
	char id[64];

	snprintf(id, sizeof(id), "[%lu, %lu, ", vendor, device);
	if (glob(LIBRARY("net_*"), 0, NULL, &found) == 0)
		for (size_t i = 0; i < found.gl_pathc && *name.text == '\0'; i++)
			search_library(found.gl_pathv[i], id, &name);
	globfree(&found);
	return name;
}
