/* SPDX-License-Identifier: BSD-3-Clause */

/* Events through a pipe: the `sink_open` and `sink_close` of any host. */

#ifndef UROCE_HOST_SINK_H
#define UROCE_HOST_SINK_H

#include "device/device.h"

struct uroce_event_sink *uroce_pipe_sink_open(struct uroce_host *host, int32_t *fd);
void uroce_pipe_sink_close(struct uroce_host *host, struct uroce_event_sink *sink);

#endif
