/* SPDX-License-Identifier: BSD-3-Clause */

/* Public captures of other stacks, in the directory that UROCE_CAPTURES names. */

#ifndef UROCE_TEST_CAPTURES_H
#define UROCE_TEST_CAPTURES_H

#include "wire/parse.h"

/*
 * Frame `number`, from 1; or NULL past the last. It is static. Without the directory, skips the
 * test.
 */
const struct uroce_frame *captured(const char *name, unsigned int number);

/* That frame, parsed. */
struct uroce_packet captured_packet(const char *name, unsigned int number);

#endif
