/* SPDX-License-Identifier: BSD-3-Clause */

/* What the files behind target.h call of one another. */

#ifndef UROCE_NVME_TARGET_PVT_H
#define UROCE_NVME_TARGET_PVT_H

#include <string.h>

#include "nvme/target.h"

/* Each checks a command, sets its `len`, and returns its status so far. */
uint16_t uroce_nvme_check_fabrics(struct nvme_request *request);
uint16_t uroce_nvme_check_admin(struct nvme_request *request);
uint16_t uroce_nvme_check_io(struct nvme_request *request);

/* Each runs a command, and returns its status. Some set its first `io`. */
uint16_t uroce_nvme_execute_fabrics(struct nvme_request *request, uint64_t now_ns);
uint16_t uroce_nvme_execute_admin(struct nvme_request *request, uint64_t now_ns);
uint16_t uroce_nvme_execute_io(struct nvme_request *request);
uint16_t uroce_nvme_identify(struct nvme_request *request);
uint16_t uroce_nvme_get_log_page(struct nvme_request *request);

/* Set `io` to the next flush of the subsystem's namespaces, or to the next range; if there is one.
 */
void uroce_nvme_flush_next(struct nvme_request *request);
void uroce_nvme_deallocate_next(struct nvme_request *request);

bool uroce_nvme_allows_host(const struct nvme_subsystem *subsystem, const char *host_nqn);

/* NULL if there is none with that id, as there never is for a discovery controller. */
static inline struct nvme_namespace *
nvme_find_namespace(const struct nvme_request *request)
{
	const struct nvme_subsystem *subsystem = request->queue->controller->subsystem;
	uint32_t index = request->command->nsid - 1;

	return subsystem != NULL && index < subsystem->namespace_count
		       ? subsystem->namespaces[index]
		       : NULL;
}

/* The specification's ASCII fields are padded with spaces. */
static inline void
nvme_set_text(char *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	memcpy(field, text, strnlen(text, size));
}

#endif
