/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * What a pipeline program sees. Such a program is written in C, compiled to eBPF, and given to the
 * daemon with 'uroce pipeline load'. It then runs on each RoCE frame that the device sends or
 * receives. doc/pipeline.md describes it.
 *
 * A program is one function, marked with UROCE_PIPELINE, that takes a struct uroce_pipeline_frame
 * and returns an enum uroce_pipeline_verdict. It has no loops, calls or global variables.
 */

#ifndef UROCE_PIPELINE_H
#define UROCE_PIPELINE_H

#include <stdint.h>

/** Marks the program's function. */
#define UROCE_PIPELINE __attribute__((section("uroce"), used))

/** How many counters a program has. */
#define UROCE_PIPELINE_COUNTERS 16
/** The size of a counter's name, with its NUL. */
#define UROCE_PIPELINE_NAME_SIZE 32

/**
 * Names the program's counters, in order, for 'uroce stat'. A name has lower-case letters, digits
 * and underscores. Use it once, outside any function: `UROCE_COUNTER_NAMES("seen", "dropped");`.
 */
#define UROCE_COUNTER_NAMES(...) \
	__attribute__((section("uroce_counters"), used)) static const char \
		uroce_counter_names[][UROCE_PIPELINE_NAME_SIZE] = {__VA_ARGS__}

/** An IPv4 address as a number, as struct uroce_pipeline_frame has it. */
#define UROCE_IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))

/** What a program returns. */
enum uroce_pipeline_verdict {
	UROCE_PIPELINE_PASS, /**< The frame goes on, with any changes. */
	UROCE_PIPELINE_DROP, /**< It is dropped, and counted in drop_by_pipeline. */
};

/** A frame. Numbers are in the CPU's byte order. Later releases may add members at the end. */
struct uroce_pipeline_frame {
	/** The program's own. They start at 0, and keep their values. Each lcore has its own set.
	 */
	uint64_t counters[UROCE_PIPELINE_COUNTERS];

	/** Set it to hold the frame back for that many microseconds, up to a second. */
	uint32_t delay_us;
	/** The DSCP. Change it to reclassify the frame. */
	uint8_t dscp;
	/** The ECN field. Set it to 3 to mark the frame as congested. */
	uint8_t ecn;
	/** The priority in the VLAN tag. Change it to reclassify a frame that has a tag. */
	uint8_t priority;

	/** 1 if the frame is being sent, and 0 if it has arrived. Changes from here on are ignored.
	 */
	uint8_t is_egress;
	/** The time in nanoseconds, from some moment in the past. */
	uint64_t now_ns;
	/** The frame's length in bytes. */
	uint32_t length;
	/** The length of its payload. */
	uint32_t payload_length;
	/** The source address, if it is IPv4; or 0. */
	uint32_t source_ipv4;
	/** The destination address, if it is IPv4; or 0. */
	uint32_t dest_ipv4;
	/** The BTH's destination QP. */
	uint32_t dest_qpn;
	/** The BTH's packet sequence number. */
	uint32_t psn;
	/** The VLAN's ID; 0 if the frame has no tag. */
	uint16_t vlan;
	/** The BTH's opcode, as in enum ibv_opcode of infiniband/opcode.h. */
	uint8_t opcode;
	/** Where the BTH starts in `headers`. */
	uint8_t bth_at;
	/** The source GID: the IPv6 address, or the IPv4 address mapped into IPv6. */
	uint8_t source_gid[16];
	/** The destination GID. */
	uint8_t dest_gid[16];
	/** The frame as on the wire, from the Ethernet header up to the payload, and then zeros. */
	uint8_t headers[128];
};

#endif
