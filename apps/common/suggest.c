/* SPDX-License-Identifier: BSD-3-Clause */

/* Suggests corrections for a mistyped command or option. */
#include <stdio.h>
#include <string.h>

#include "common/cli.h"

#define MAX_NAME 32

/* The edit distance: letters to add, drop, change or swap. Both lengths are below MAX_NAME. */
static size_t
edits_between(const char *a, size_t a_len, const char *b, size_t b_len)
{
	uint8_t edits[MAX_NAME][MAX_NAME];

	for (size_t i = 0; i <= a_len; i++) {
		for (size_t j = 0; j <= b_len; j++) {
			size_t fewest = i + j;

			if (i != 0 && j != 0)
				fewest = UROCE_MIN(UROCE_MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
						   edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				fewest = UROCE_MIN(fewest, edits[i - 2][j - 2] + 1U);
			edits[i][j] = fewest;
		}
	}
	return edits[a_len][b_len];
}

void
cli_suggest(struct cli_suggestions *suggestions, const char *word, const char *name)
{
	const char *bare = name + strspn(name, "-");
	size_t len, bare_len = strlen(bare), used = strlen(suggestions->text);

	word += strspn(word, "-");
	len = strcspn(word, "=");
	if (len == 0 || len >= MAX_NAME || bare_len >= MAX_NAME)
		return;
	if (strncmp(word, bare, len) == 0 ||
	    edits_between(word, len, bare, bare_len) <= (len + 5) / 8)
		snprintf(suggestions->text + used, sizeof(suggestions->text) - used, "%s%s",
			 used == 0 ? "; perhaps " : " or ", name);
}
