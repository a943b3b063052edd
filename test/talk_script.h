/* SPDX-License-Identifier: BSD-3-Clause */

/* The words of a conversation. */

#ifndef UROCE_TEST_TALK_SCRIPT_H
#define UROCE_TEST_TALK_SCRIPT_H

#include <stdarg.h>

#include "talk.h"
#include "wire/aeth.h"

#define SCRIPT_ITEMS 40

struct script {
	char text[2048];
	const char *items[SCRIPT_ITEMS];
	unsigned int count;
};

static const struct {
	const char *name;
	uint8_t syndrome;
} script_naks[] = {
	{"RNR_NAK", UROCE_AETH_RNR},
	{"NAK_SEQUENCE", UROCE_NAK_SEQUENCE},
	{"NAK_INVALID", UROCE_NAK_INVALID},
	{"NAK_ACCESS", UROCE_NAK_ACCESS},
	{"NAK_OPERATION", UROCE_NAK_OPERATION},
};

void script_read(struct script *script, const char *format, va_list args);

#define SCRIPT_READ(script, format) \
	do { \
		va_list args; \
		va_start(args, format); \
		script_read(script, format, args); \
		va_end(args); \
	} while (0)

bool script_has(const char *item, const char *word);
/* The number after "key=", or `otherwise`. */
uint64_t script_value(const char *item, const char *key, uint64_t otherwise);
/* The index of the name that the item has. */
unsigned int script_name(const char *item, const char *const *names, unsigned int count);

uroce_sim_tap_fn talk_record;

#endif
