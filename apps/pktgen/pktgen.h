/* SPDX-License-Identifier: BSD-3-Clause */

/* The generator's parts: a stream of frames, its defects, where it goes, and a sink for it. */

#ifndef UROCE_PKTGEN_H
#define UROCE_PKTGEN_H

#include "common/backend.h"
#include "common/command.h"
#include "common/pattern.h"
#include "loop/faults.h"
#include "wire/path.h"

#define PKTGEN_MAX_QPS 65536
#define PKTGEN_MAX_SIZES 16
#define PKTGEN_SOURCE_QPN 0x11
/*
 * A sink's region has two parts. Valid messages write the data, and defective packets address the
 * guard.
 */
#define PKTGEN_DATA_BYTES WORKING_SET_BYTES
#define PKTGEN_GUARD_BYTES 8192
#define PKTGEN_POISON 0xdb

/* Each defect: its constant, its name, and the counter under which an engine drops it. */
#define PKTGEN_DEFECTS(X) \
	X(ICRC, "icrc", rx_icrc_encapsulated) \
	X(TRUNCATED, "truncated", drop_truncated) \
	X(CHECKSUM, "checksum", drop_bad_ip) \
	X(FRAGMENT, "fragment", drop_bad_ip) \
	X(LENGTH, "length", drop_bad_length) \
	X(VERSION, "version", drop_bad_version) \
	X(OPCODE, "opcode", drop_bad_opcode) \
	X(PKEY, "pkey", drop_bad_pkey) \
	X(QP, "qp", drop_no_qp) \
	X(SERVICE, "service", drop_wrong_service) \
	X(ADDRESS, "address", drop_wrong_address) \
	X(PSN, "psn", out_of_sequence) \
	X(QKEY, "qkey", drop_bad_qkey) \
	X(RKEY, "rkey", refused_requests) \
	X(RANGE, "range", refused_requests)

#define PKTGEN_DEFECT_NAME(name, word, counter) PKTGEN_##name,
/* clang-format off */
enum pktgen_defect {
	PKTGEN_DEFECTS(PKTGEN_DEFECT_NAME)
	PKTGEN_DEFECT_COUNT,
};
/* clang-format on */

/* In a mask of defects, stands for all that apply. pktgen_check() replaces it by their bits. */
#define PKTGEN_ALL_DEFECTS (1 << PKTGEN_DEFECT_COUNT)

/* Both end with NULL. */
extern const char *const pktgen_defect_names[], *const pktgen_defect_counters[];

struct pktgen_conf {
	struct backend backend;
	struct uroce_path_conf path; /* for a sink, `dest` is the generator's address */
	bool has_dest_mac;
	enum uroce_service service;
	bool sends; /* SENDs instead of WRITEs */
	uint32_t mtu, psn, rkey;
	uint64_t va;
	uint32_t qp_count, qpns[PKTGEN_MAX_QPS];
	unsigned int size_count;
	struct {
		uint32_t bytes, cumulative_weight;
	} sizes[PKTGEN_MAX_SIZES];
	uint32_t defects; /* a bit for each, and PKTGEN_ALL_DEFECTS */
	double defect_rate;
	double pps, gbps; /* 0 for no limit */
	double seconds;
	uint64_t count, seed;
	const char *pcap;
	bool json;
};

struct pktgen_stream {
	const struct pktgen_conf *conf;
	struct uroce_rng rng;
	struct uroce_path path;
	uint32_t qp;		 /* the index of the QP that is sent to next */
	uint32_t at, size, done; /* the current message's offset, size and bytes sent */
	uint64_t frames, bytes, messages, defects[PKTGEN_DEFECT_COUNT];
	uint32_t psns[PKTGEN_MAX_QPS];
	uint8_t data[PKTGEN_DATA_BYTES];
};

/*
 * Checks the configuration, and expands PKTGEN_ALL_DEFECTS. Call it once the source address and the
 * MTU are known. Returns 0, or EINVAL with a reason.
 */
int pktgen_check(struct pktgen_conf *conf);

void pktgen_stream_init(struct pktgen_stream *stream, const struct pktgen_conf *conf);
/* Builds the next frame. `frame` must have room for UROCE_MAX_FRAME bytes. */
void pktgen_stream_next(struct pktgen_stream *stream, struct uroce_frame *frame);
/* The time at which the next frame is due, counted from the first frame. */
uint64_t pktgen_stream_due_ns(const struct pktgen_stream *stream);

/* Returns NULL if the stream can have that defect, or else what it would need. */
const char *pktgen_defect_requirement(const struct pktgen_conf *conf, enum pktgen_defect defect);
/* Builds a defective packet. `hdr` describes a valid message of one packet, and is changed. */
void pktgen_build_defect(struct pktgen_stream *stream, enum pktgen_defect defect,
			 struct uroce_headers *hdr, struct uroce_frame *frame);

struct pktgen_result {
	uint64_t elapsed_ns;
	uint64_t unsent; /* frames of the stream that the port did not take */
};

/* These return 0, or an errno with a reason. */
int pktgen_send(struct pktgen_conf *conf, struct pktgen_stream *stream,
		struct pktgen_result *result);
int pktgen_write(const struct pktgen_conf *conf, struct pktgen_stream *stream,
		 struct pktgen_result *result);

/* Prints a table, or JSON. */
void pktgen_report(const struct pktgen_stream *stream, const struct pktgen_result *result);

cli_command_fn cmd_pktgen;

/* Returns the exit status. */
int pktgen_sink(struct pktgen_conf *conf);

#endif /* UROCE_PKTGEN_H */
