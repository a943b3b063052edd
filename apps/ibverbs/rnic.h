/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The machine's real devices, which rdma-core's own libibverbs serves. Its exported verbs are
 * hidden behind ours, so each of ours passes the call on if its first argument is an RNIC's.
 */

#ifndef UROCE_APPS_IBVERBS_RNIC_H
#define UROCE_APPS_IBVERBS_RNIC_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Returns whether the machine has RNICs, and rdma-core's library has been found for them. */
bool rnic_load(void);
/* Whether the device is one of that library's. It may be NULL. */
bool rnic_owns(const struct ibv_device *device);
/* That library's function. It ends the program, and says why, if there is none of that name. */
void *rnic_function(const char *name);

#define RNIC(name) ((__typeof__(&(name)))rnic_function(#name))

static inline const struct ibv_device *
rnic_device_of_device(const struct ibv_device *device)
{
	return device;
}

static inline const struct ibv_device *
rnic_device_of_context(const struct ibv_context *context)
{
	return context->device;
}

/* Every object that the verbs return starts with its context. */
static inline const struct ibv_device *
rnic_device_of_object(const void *object)
{
	return (*(const struct ibv_context *const *)object)->device;
}

/* NULL for an event that names no object. Neither library has anything to acknowledge then. */
const struct ibv_device *rnic_device_of_event(const struct ibv_async_event *event);

/* clang-format off */
#define RNIC_DEVICE_OF(first, ...) _Generic((first), \
	struct ibv_device *: rnic_device_of_device, \
	struct ibv_context *: rnic_device_of_context, \
	struct ibv_async_event *: rnic_device_of_event, \
	default: rnic_device_of_object)(first)
/* clang-format on */
#define RNIC_IS_FOR(...) rnic_owns(RNIC_DEVICE_OF(__VA_ARGS__, 0))

/* NOLINTBEGIN(bugprone-macro-parentheses): `arguments` has its own */
/* Returns from the function `name` with the result of its namesake, if the call is an RNIC's. */
#define RNIC_FORWARD(name, arguments) \
	do { \
		if (RNIC_IS_FOR arguments) \
			return RNIC(name) arguments; \
	} while (0)

#define RNIC_FORWARD_VOID(name, arguments) \
	do { \
		if (RNIC_IS_FOR arguments) { \
			RNIC(name) arguments; \
			return; \
		} \
	} while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
