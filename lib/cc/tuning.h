/* SPDX-License-Identifier: BSD-3-Clause */

/* The settings of congestion control and loss recovery. Those that mlx5 has go by its names. */

#ifndef UROCE_CC_TUNING_H
#define UROCE_CC_TUNING_H

#include <stdbool.h>
#include <stdint.h>

#include "cc/algorithms.h" /* which the build makes from the list in meson.build */

#define UROCE_CC_SETTINGS 8 /* of its own, that an algorithm can have */
#define UROCE_CC_CLASSES 8

#define UROCE_CC_NUMBER(name) UROCE_CC_IS_##name,
enum {
	UROCE_CC_ALGORITHMS(UROCE_CC_NUMBER) UROCE_CC_COUNT
};
#undef UROCE_CC_NUMBER

/* Name, minimum, maximum, the default with dcqcn, the default with connectx, and meaning. */
#define UROCE_SETTINGS(X) \
	X(dce_tcp_g, 0, 1023, 1020, 1019, "how much of alpha an update keeps, out of 1024") \
	X(dce_tcp_rtt, 1, 1000000, 55, 1, "us without a CNP after which alpha decays") \
	X(initial_alpha_value, 1, 1024, 1024, 1023, "alpha at the first CNP, out of 1024") \
	X(rate_to_set_on_first_cnp, 0, 1000000, 0, 0, \
	  "Mb/s that the first cut starts from; 0: the most") \
	X(rpg_gd, 10, 20, 11, 11, "a cut takes alpha / 2^(rpg_gd - 10) of the rate") \
	X(rpg_min_dec_fac, 1, 100, 50, 50, "the least % of the rate that a cut leaves") \
	X(rpg_min_rate, 1, 1000000, 1, 1, "the lowest rate, in Mb/s") \
	X(rpg_max_rate, 0, 1000000, 0, 0, "the rate at which pacing ends, in Mb/s; 0: the link's") \
	X(rate_reduce_monitor_period, 0, 1000000, 0, 4, "the least us between cuts") \
	X(clamp_tgt_rate, 0, 1, 1, 0, "every cut sets the target rate") \
	X(clamp_tgt_rate_after_time_inc, 0, 1, 1, 1, "so does one after an increase by the timer") \
	X(rpg_time_reset, 1, 1000000, 55, 300, "us between increases") \
	X(rpg_byte_reset, 1, 16777215, 156250, 32767, "units of 64 bytes sent between increases") \
	X(rpg_threshold, 1, 31, 5, 1, "increases before the target rate rises") \
	X(rpg_ai_rate, 1, 1000000, 40, 5, "the additive step, in Mb/s") \
	X(rpg_hai_rate, 1, 1000000, 200, 50, "the hyper step, in Mb/s") \
	X(min_time_between_cnps, 1, 1000000, 50, 4, "us between the CNPs of one QP") \
	X(cnp_dscp, 0, 63, 48, 48, "the DSCP of CNPs") \
	X(cnp_802p_prio, 0, 7, 6, 6, "their priority on a VLAN") \
	X(max_inflight_kb, 0, 65536, 0, 0, "unacknowledged KiB on a QP; 0: by the round trip") \
	X(read_window, 0, 1, 0, 0, "READs keep to the window; always so with timely and swift") \
	X(ud_control, 0, 1, 0, 0, "datagrams heed CNPs; always so with timely and swift") \
	X(selective_recovery, 0, 1, 1, 1, "resend only what is missing") \
	X(held_packets, 0, 65536, 2048, 2048, "packets that an lcore holds after gaps") \
	X(early_retry, 0, 2, 2, 2, "retry by the round trip: 0 never, 1 after a loss, 2 always") \
	X(fast_paths, 0, 1, 1, 1, "take runs of like packets together; 0 changes only the speed")

enum uroce_early_retry {
	UROCE_EARLY_NEVER,
	UROCE_EARLY_AFTER_LOSS,
	UROCE_EARLY_ALWAYS,
};

struct uroce_tuning {
	const struct uroce_cc *cc; /* NULL for none */
	uint32_t link_mbps;
#define UROCE_SETTING_FIELD(name, ...) uint32_t name;
	UROCE_SETTINGS(UROCE_SETTING_FIELD)
#undef UROCE_SETTING_FIELD
	/* For each traffic class: 0 for `cc`, 1 for none, or 2 plus an algorithm's number. */
	uint8_t cc_of_class[UROCE_CC_CLASSES];
	uint32_t own[UROCE_CC_COUNT][UROCE_CC_SETTINGS]; /* each algorithm's settings */
};

/*
 * Reads NAME=VALUE words, separated by spaces or commas. If a name is repeated, the last value
 * counts. `cc` names an algorithm or "none", and chooses the defaults of the other settings.
 * `cc_class0` to `cc_class7` name another for one traffic class. Returns 0, or EINVAL with a
 * reason.
 */
int uroce_tuning_parse(const char *text, struct uroce_tuning *tuning);
/* The same for a port that is not a network, where the algorithms have other defaults. */
int uroce_tuning_parse_in_memory(const char *text, struct uroce_tuning *tuning);

/* Sets only `cc`, by its name. Returns as above. */
int uroce_tuning_choose_cc(struct uroce_tuning *tuning, const char *name);

/* In bytes a nanosecond, as all rates are. */
static inline double
uroce_rate_of(uint32_t mbps)
{
	return mbps / 8000.0;
}

static inline double
uroce_tuning_max_rate(const struct uroce_tuning *tuning)
{
	return uroce_rate_of(tuning->rpg_max_rate != 0 ? tuning->rpg_max_rate : tuning->link_mbps);
}

#endif
