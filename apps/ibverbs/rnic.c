/* SPDX-License-Identifier: BSD-3-Clause */

#include "rnic.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "apps/preload/loader.h"
#include "verbs/cancel.h"
#include "verbs/context.h"
#include "verbs/ipc.h"

static void *_Atomic library;

/* The path is relative, so that it names the kernel's directory and not our view of it. */
static bool
kernel_has_devices(void)
{
	int classes = open("/sys/class", O_PATH | O_CLOEXEC);
	struct dirent **entries;
	int count = scandirat(classes, "infiniband_verbs", &entries, NULL, NULL);
	bool found = false;

	for (int i = 0; i < count; i++) {
		found |= strncmp(entries[i]->d_name, "uverbs", strlen("uverbs")) == 0;
		free(entries[i]);
	}
	if (count >= 0)
		free(entries);
	close(classes);
	return found;
}

static int
find_rdma_core(struct dl_phdr_info *object, size_t size, void *path)
{
	const char *drop_in = preload_drop_in_for(object->dlpi_name);

	if (drop_in == NULL || drop_in != preload_drop_in_for("libibverbs.so") ||
	    preload_is_drop_in(object->dlpi_name))
		return false;
	*(const char **)path = object->dlpi_name;
	return true;
}

/* The program may have brought a copy of its own. If not, the drop-in brings the system's. */
bool
rnic_load(void)
{
	UROCE_NO_CANCEL;
	const char *path;

	if (library == NULL && kernel_has_devices() &&
	    (dl_iterate_phdr(find_rdma_core, (void *)&path) ||
	     (dlopen("libibverbs.so.1", RTLD_LAZY) != NULL &&
	      dl_iterate_phdr(find_rdma_core, (void *)&path))))
		library = preload_real_dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	return library != NULL;
}

bool
rnic_owns(const struct ibv_device *device)
{
	return library != NULL && device != NULL &&
	       strncmp(device->name, UROCE_DEVICE_PREFIX, strlen(UROCE_DEVICE_PREFIX)) != 0;
}

void *
rnic_function(const char *name)
{
	void *function = dlsym(library, name);

	if (function != NULL && !preload_is_own(function))
		return function;
	fprintf(stderr,
		"uroce: the libibverbs that serves this machine's RNICs has no %s: install "
		"a newer rdma-core\n",
		name);
	abort();
}

const struct ibv_device *
rnic_device_of_event(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_SRQ_ERR ... IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_WQ_FATAL:
		return rnic_device_of_object(event->element.qp);
	default:
		return NULL;
	}
}
