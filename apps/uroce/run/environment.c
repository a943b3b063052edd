/* SPDX-License-Identifier: BSD-3-Clause */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/network_option.h"
#include "common/paths.h"
#include "uroce/run/run.h"
#include "uroce_error.h"

#define PRELOAD "preload/liburoce-preload.so"

/*
 * Left to themselves, these libraries prefer shared memory or TCP to a device that they do not
 * know. The help text of cmd_run.c lists the same.
 */
static const char *const defaults[][2] = {
	{"UCX_TLS", "^sm,tcp"},
	/* UCX's strong fence READs with a key that only mlx5 has. An older UCX has neither kind. */
	{"UCX_FENCE_MODE", "weak"},
	{"UCX_WARN_UNUSED_ENV_VARS", "n"},
	{"FI_PROVIDER", "verbs"},
	{"OMPI_MCA_pml", "^ob1"},
	{"OMPI_MCA_osc", "^sm,rdma"},
	{"OMPI_MCA_opal_common_ucx_tls", "any"},
	{"OMPI_MCA_opal_common_ucx_devices", "any"},
	{"MPIR_CVAR_NOLOCAL", "1"},
};

/* UCX has no transport for iWARP, so there Open MPI goes through libfabric. These come first. */
static const char *const iwarp_defaults[][2] = {
	{"OMPI_MCA_pml", "cm"},
	{"OMPI_MCA_mtl", "ofi"},
	{"OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"},
	{"OMPI_MCA_osc", "^sm,rdma,ucx"},
};

bool
run_prepend(const char *variable, const char *first)
{
	const char *others = getenv(variable);
	char *list;
	bool set;

	if (others == NULL || *others == '\0')
		return setenv(variable, first, true) == 0;
	if (strcspn(others, ":") == strlen(first) && strncmp(others, first, strlen(first)) == 0)
		return true;
	if (asprintf(&list, "%s:%s", first, others) < 0)
		return false;
	set = setenv(variable, list, true) == 0;
	free(list);
	return set;
}

int
run_set_environment(void)
{
	char directory[PATH_MAX], library[PATH_MAX + sizeof(PRELOAD)];
	bool set;

	if (paths_find_private_directory(PRELOAD, directory) != 0)
		return cli_failure("the drop-in libraries are missing: %s", uroce_last_error());
	snprintf(library, sizeof(library), "%s/" PRELOAD, directory);
	if (strpbrk(directory, " :") != NULL)
		return cli_failure("the loader cannot preload from '%s': move uroce to a path with "
				   "no space or colon",
				   directory);
	/*
	 * Either of the first two is enough, in case a wrapper overwrites the other.
	 * AddressSanitizer refuses to start behind any preloaded library, unless told that it may.
	 */
	set = run_prepend("LD_LIBRARY_PATH", directory) && run_prepend("LD_PRELOAD", library) &&
	      run_prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
	for (size_t i = 0;
	     set && network_chosen() == UROCE_NETWORK_IWARP && i < UROCE_DIM(iwarp_defaults); i++)
		set = setenv(iwarp_defaults[i][0], iwarp_defaults[i][1], false) == 0;
	for (size_t i = 0; set && i < UROCE_DIM(defaults); i++)
		set = setenv(defaults[i][0], defaults[i][1], false) == 0;
	return set ? CLI_DONE : cli_failure("out of memory");
}
