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

static const struct uroce_cc *const algorithms[] = {&uroce_cc_dcqcn, &uroce_cc_connectx};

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

int
uroce_tuning_choose_cc(struct uroce_tuning *tuning, const char *name)
{
	char known[128] = "";

	tuning->cc = NULL;
	for (size_t i = 0; i < UROCE_DIM(algorithms); i++) {
		if (strcmp(name, algorithms[i]->name) == 0)
			tuning->cc = algorithms[i];
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s, ",
			 algorithms[i]->name);
	}
	if (tuning->cc == NULL && strcmp(name, "none") != 0)
		return uroce_fail(EINVAL, "cc is %sor none, not '%s'", known, name);
	return 0;
}

static int
set(struct uroce_tuning *tuning, const char *name, const char *text)
{
	for (const struct setting *setting = settings; setting < settings + UROCE_DIM(settings);
	     setting++) {
		char *end;
		unsigned long long value = strtoull(text, &end, 10);

		if (strcmp(name, setting->name) != 0)
			continue;
		if (!isdigit((unsigned char)*text) || *end != '\0' || value < setting->least ||
		    value > setting->most)
			return uroce_fail(EINVAL, "%s is a whole number from %u to %u, not '%s'",
					  name, setting->least, setting->most, text);
		*field_of(tuning, setting) = value;
		return 0;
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

int
uroce_tuning_parse(const char *text, struct uroce_tuning *tuning)
{
	*tuning = (struct uroce_tuning){.cc = algorithms[0], .link_mbps = USUAL_LINK_MBPS};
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
