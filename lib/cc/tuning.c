/* SPDX-License-Identifier: BSD-3-Clause */

#include <ctype.h>
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cc/cc.h"

#define SEPARATORS " ,"
#define USUAL_LINK_MBPS 100000

#define CLASS_PREFIX "cc_class"

enum {
	AS_DEVICE,
	NO_ALGORITHM,
	FIRST_ALGORITHM
};

#define ADDRESS(name) &uroce_cc_##name,
const struct uroce_cc *uroce_cc_algorithms[] = {UROCE_CC_ALGORITHMS(ADDRESS)};
#undef ADDRESS

static const struct setting {
	const char *name;
	size_t offset;
	uint32_t least, most, defaults[2];
} settings[] = {
#define DESCRIBE(name, least, most, dcqcn, connectx, help) \
	{#name, offsetof(struct uroce_tuning, name), least, most, {dcqcn, connectx}},
	UROCE_SETTINGS(DESCRIBE)
#undef DESCRIBE
};

static uint32_t *
field_of(struct uroce_tuning *tuning, const struct setting *setting)
{
	return (uint32_t *)((char *)tuning + setting->offset);
}

/* Gives a value of `cc_of_class`. */
static int
find_algorithm(const char *setting, const char *name, uint8_t *found)
{
	char known[128] = "";

	*found = NO_ALGORITHM;
	for (int i = 0; i < UROCE_CC_COUNT; i++) {
		if (strcmp(name, uroce_cc_algorithms[i]->name) == 0)
			*found = FIRST_ALGORITHM + i;
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s, ",
			 uroce_cc_algorithms[i]->name);
	}
	if (*found == NO_ALGORITHM && strcmp(name, "none") != 0)
		return uroce_fail(EINVAL, "%s is %sor none, not '%s'", setting, known, name);
	return 0;
}

static const struct uroce_cc *
algorithm_at(unsigned int value)
{
	return value - FIRST_ALGORITHM < UROCE_CC_COUNT
		       ? uroce_cc_algorithms[value - FIRST_ALGORITHM]
		       : NULL;
}

int
uroce_tuning_choose_cc(struct uroce_tuning *tuning, const char *name)
{
	uint8_t found;
	int error = find_algorithm("cc", name, &found);

	tuning->cc = algorithm_at(found);
	return error;
}

const struct uroce_cc *
uroce_tuning_cc_of(const struct uroce_tuning *tuning, unsigned int tc)
{
	return tuning->cc_of_class[tc] == AS_DEVICE ? tuning->cc
						    : algorithm_at(tuning->cc_of_class[tc]);
}

void
uroce_flow_set_cc(struct uroce_cc_flow *flow, const struct uroce_cc *cc)
{
	if (cc == uroce_flow_cc(flow))
		return;
	flow->algorithm = 0;
	flow->rate = 0;
	memset(flow->state, 0, sizeof(flow->state));
	for (int i = 0; i < UROCE_CC_COUNT; i++)
		if (uroce_cc_algorithms[i] == cc)
			flow->algorithm = i + 1;
}

static int
read_number(const char *name, const char *text, uint32_t least, uint32_t most, uint32_t *field)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end != '\0' || value < least || value > most)
		return uroce_fail(EINVAL, "%s is a whole number from %u to %u, not '%s'", name,
				  least, most, text);
	*field = value;
	return 0;
}

static int
set(struct uroce_tuning *tuning, const char *name, const char *text)
{
	size_t len = strlen(CLASS_PREFIX);

	if (strncmp(name, CLASS_PREFIX, len) == 0 && name[len] >= '0' &&
	    name[len] < '0' + UROCE_CC_CLASSES && name[len + 1] == '\0')
		return find_algorithm(name, text, &tuning->cc_of_class[name[len] - '0']);
	for (const struct setting *setting = settings; setting < settings + UROCE_DIM(settings);
	     setting++)
		if (strcmp(name, setting->name) == 0)
			return read_number(name, text, setting->least, setting->most,
					   field_of(tuning, setting));
	for (int i = 0; i < UROCE_CC_COUNT; i++) {
		const struct uroce_cc_setting *own = uroce_cc_algorithms[i]->settings;

		for (int at = 0; at < UROCE_CC_SETTINGS && own[at].name != NULL; at++)
			if (strcmp(name, own[at].name) == 0)
				return read_number(name, text, own[at].least, own[at].most,
						   &tuning->own[i][at]);
	}
	return uroce_fail(EINVAL, "'%s' is not a setting; 'uroce sim settings' lists them", name);
}

static int
read_words(const char *text, struct uroce_tuning *tuning, bool only_cc)
{
	for (text += strspn(text, SEPARATORS); *text != '\0'; text += strspn(text, SEPARATORS)) {
		size_t len = strcspn(text, SEPARATORS);
		char word[96] = "", *value = word;

		for (size_t i = 0; i < len && i < sizeof(word) - 1; i++)
			word[i] = tolower((unsigned char)text[i]);
		text += len;
		strsep(&value, "=");
		if (value == NULL)
			return uroce_fail(EINVAL, "'%s' is not NAME=VALUE", word);
		if ((strcmp(word, "cc") == 0) == only_cc &&
		    (only_cc ? uroce_tuning_choose_cc(tuning, value) : set(tuning, word, value)) !=
			    0)
			return EINVAL;
	}
	return 0;
}

static int
parse(const char *text, struct uroce_tuning *tuning, bool in_memory)
{
	*tuning = (struct uroce_tuning){.cc = uroce_cc_algorithms[0], .link_mbps = USUAL_LINK_MBPS};
	for (int i = 0; i < UROCE_CC_COUNT; i++) {
		const struct uroce_cc_setting *own = uroce_cc_algorithms[i]->settings;

		for (int at = 0; at < UROCE_CC_SETTINGS; at++)
			tuning->own[i][at] = in_memory && own[at].in_memory != 0 ? own[at].in_memory
										 : own[at].usual;
	}
	if (read_words(text, tuning, true) != 0)
		return EINVAL;
	for (const struct setting *setting = settings; setting < settings + UROCE_DIM(settings);
	     setting++)
		*field_of(tuning, setting) = setting->defaults[tuning->cc == &uroce_cc_connectx];
	if (read_words(text, tuning, false) != 0)
		return EINVAL;
	if (tuning->rpg_max_rate != 0 && tuning->rpg_min_rate > tuning->rpg_max_rate)
		return uroce_fail(EINVAL, "rpg_min_rate is from 1 to rpg_max_rate, %u, not %u",
				  tuning->rpg_max_rate, tuning->rpg_min_rate);
	return 0;
}

int
uroce_tuning_parse(const char *text, struct uroce_tuning *tuning)
{
	return parse(text, tuning, false);
}

int
uroce_tuning_parse_in_memory(const char *text, struct uroce_tuning *tuning)
{
	return parse(text, tuning, true);
}
