/* SPDX-License-Identifier: BSD-3-Clause */

/* An operator's eBPF program, on DPDK's BPF library. include/uroce_pipeline.h says what it sees. */

#ifndef UROCE_PIPELINE_PIPELINE_H
#define UROCE_PIPELINE_PIPELINE_H

#include "loop/pipeline.h"

#define UROCE_PIPELINE_INSTRUCTIONS 4096
#define UROCE_PIPELINE_COMPILE "clang -O2 -target bpf -mcpu=v2 -ffreestanding -c"

/* It holds no pointer, so that it can be sent to the daemon. */
struct uroce_pipeline_code {
	struct uroce_pipeline_names names;
	uint32_t count;
	uint64_t instructions[UROCE_PIPELINE_INSTRUCTIONS];
};

struct uroce_pipeline;

/*
 * Reads an object file, and has the verifier check it. Returns 0, or an errno with a reason, which
 * quotes the verifier. It borrows DPDK's log for that, so no other thread may be using DPDK.
 */
int uroce_pipeline_read(const char *path, struct uroce_pipeline_code *code);

/* Verifies and compiles the code, which is not trusted. On failure: NULL, with a reason. */
struct uroce_pipeline *uroce_pipeline_create(const struct uroce_pipeline_code *code,
					     unsigned int lanes);
/* No lane uses it any more. It may be NULL. */
void uroce_pipeline_destroy(struct uroce_pipeline *pipeline);

struct uroce_stage *uroce_pipeline_stage(struct uroce_pipeline *pipeline, unsigned int lane);

#endif
