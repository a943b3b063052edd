/* SPDX-License-Identifier: BSD-3-Clause */

/* The counters of a process's engines, as the commands /uroce/... of DPDK's telemetry. */

#ifndef UROCE_ENGINE_TELEMETRY_H
#define UROCE_ENGINE_TELEMETRY_H

#include "engine/engine.h"

void uroce_telemetry_add(struct uroce_engine *engine);
/* Waits until no telemetry command is using the engine. */
void uroce_telemetry_remove(struct uroce_engine *engine);

#endif
