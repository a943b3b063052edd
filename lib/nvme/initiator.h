/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A small NVMe-oF host, for benchmarks and tests: one controller, with one I/O queue. It does not
 * reconnect. It is for one thread, and calls that wait use the fabric's progress().
 */

#ifndef UROCE_NVME_INITIATOR_H
#define UROCE_NVME_INITIATOR_H

#include "nvme/spec.h"
#include "uroce_fabric.h"

#define NVME_INITIATOR_DEPTH 127
#define NVME_INITIATOR_MAX_CAPSULE (sizeof(struct nvme_command) + 4096)

struct nvme_initiator;

struct nvme_initiator_conf {
	const char *address;
	uint16_t port;
	const char *nqn;      /* NULL for the first subsystem that discovery lists */
	const char *host_nqn; /* NULL for a random one */
	uint32_t keep_alive_ms;
};

/* The caller sets the first five, and leaves it alone until `is_done`. */
struct nvme_call {
	struct nvme_command command; /* its id, flags and SGL are filled in */
	/* `len` bytes of pages that the target may READ and WRITE. */
	const struct uroce_pages *pages;
	uint8_t *data;
	uint32_t len;
	void (*on_done)(struct nvme_call *call); /* or NULL */
	/* If not 0, the capsule is that many bytes of `command` and then `data`, with only its id.
	 */
	uint32_t raw_len;

	bool is_done;
	uint16_t status; /* with NVME_DO_NOT_RETRY */
	uint64_t result;
};

/* NULL, with a reason. */
struct nvme_initiator *uroce_nvme_initiator_open(struct uroce_fabric *fabric,
						 const struct nvme_initiator_conf *conf);
/* Calls in flight are forgotten. */
void uroce_nvme_initiator_close(struct nvme_initiator *initiator);

const struct nvme_id_controller *
uroce_nvme_initiator_identity(const struct nvme_initiator *initiator);

/* Queue 0 or 1 must have room: 31 calls, or NVME_INITIATOR_DEPTH. The next poll sends it. */
void uroce_nvme_initiator_start(struct nvme_initiator *initiator, unsigned int index,
				struct nvme_call *call);
/* Returns the calls completed; or a negative errno, with a reason, once the controller is lost. */
int uroce_nvme_initiator_poll(struct nvme_initiator *initiator);

/* Runs one call. Returns 0; EIO if its status is not success; or the controller's loss. */
int uroce_nvme_initiator_call(struct nvme_initiator *initiator, unsigned int queue,
			      struct nvme_call *call);
/* The same for an admin command that fetches up to 4 KiB into any memory. */
int uroce_nvme_initiator_fetch(struct nvme_initiator *initiator, struct nvme_command command,
			       void *data, uint32_t len);

const char *uroce_nvme_status_text(uint16_t status);

#endif
