/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Marker PDU Aligned framing (MPA), of RFC 5044 and RFC 6581. A TCP connection starts with the
 * initiator's request and the responder's reply (setup.c). After that it carries only framed PDUs
 * (FPDUs), each with one DDP segment (fpdu.c).
 */

#ifndef UROCE_IWARP_MPA_H
#define UROCE_IWARP_MPA_H

#include <stdbool.h>

#include "base/compiler.h"

#define UROCE_MPA_SETUP_LEN 20
#define UROCE_MPA_MAX_PRIVATE 512
#define UROCE_MPA_MAX_SETUP (UROCE_MPA_SETUP_LEN + UROCE_MPA_MAX_PRIVATE)

/* The empty messages by which an initiator may say that it is ready to receive (RTR). */
enum uroce_mpa_rtr {
	UROCE_MPA_RTR_SEND = 1,
	UROCE_MPA_RTR_WRITE = 2,
	UROCE_MPA_RTR_READ = 4,
};

/* A request or a reply. Ours always ask for the CRC, which turns it on in both directions. */
struct uroce_mpa_setup {
	bool is_reply;
	bool wants_markers;
	bool rejects;
	uint8_t revision;
	bool is_enhanced; /* it has the next four */
	bool is_peer_to_peer;
	uint8_t rtr;  /* enum uroce_mpa_rtr */
	uint16_t ird; /* the READs and atomics in flight that its sender serves */
	uint16_t ord; /* and those that it sends */
	uint16_t private_len;
	const uint8_t *private_data;
};

/* What a request and its reply have settled, as one end sees it. */
struct uroce_mpa_terms {
	bool is_initiator;
	bool sends_markers, receives_markers;
	uint8_t rtr; /* 0 unless the start is peer-to-peer */
	uint16_t ird, ord;
};

enum uroce_mpa_result {
	UROCE_MPA_OK,
	UROCE_MPA_INCOMPLETE,
	/* The rest are the codes of a Terminate. */
	UROCE_MPA_BAD_CRC = 2,
	UROCE_MPA_BAD_MARKER,
	UROCE_MPA_BAD_SETUP,
	UROCE_MPA_IRD_TOO_SMALL = 6,
	UROCE_MPA_NO_COMMON_RTR,
};

/* Returns the length. `bytes` has room for UROCE_MPA_MAX_SETUP. */
uint32_t uroce_mpa_build_setup(const struct uroce_mpa_setup *setup, uint8_t *bytes);

/*
 * Parses the stream's first `len` bytes, and finds a wrong key at its first wrong byte. `*needed`
 * gets the frame's length, as far as that is known yet. The private data stays in `bytes`.
 */
enum uroce_mpa_result uroce_mpa_parse_setup(const uint8_t *bytes, uint32_t len, bool is_reply,
					    struct uroce_mpa_setup *setup, uint32_t *needed);

/* Completes a reply that has our own markers, depths and private data, to suit the request. */
void uroce_mpa_answer(const struct uroce_mpa_setup *request, struct uroce_mpa_setup *reply);

/* `terms` is filled in even on failure, so that a Terminate can be sent. */
enum uroce_mpa_result uroce_mpa_settle(const struct uroce_mpa_setup *ours,
				       const struct uroce_mpa_setup *theirs,
				       struct uroce_mpa_terms *terms);
/* Gives the reply the depths that were settled, where the request has asked for them. */
void uroce_mpa_report_depths(const struct uroce_mpa_setup *request,
			     const struct uroce_mpa_terms *terms, struct uroce_mpa_setup *reply);

#define UROCE_MPA_LENGTH_LEN 2
#define UROCE_MPA_CRC_LEN 4
#define UROCE_MPA_MARKER_LEN 4
#define UROCE_MPA_MARKER_INTERVAL 512

/* The most bytes that a segment of that length can take in the stream. */
#define UROCE_MPA_FPDU_LEN(segment_len) \
	(((segment_len) + 12) / (UROCE_MPA_MARKER_INTERVAL - UROCE_MPA_MARKER_LEN) * \
		 UROCE_MPA_MARKER_LEN + \
	 (segment_len) + 16)
#define UROCE_MPA_MAX_FPDU UROCE_MPA_FPDU_LEN(UINT16_MAX)

/* One direction of a connection. */
struct uroce_mpa_half {
	bool has_markers;
	uint16_t offset; /* of the next FPDU, from the latest place for a marker */
};

/* The longest segment whose FPDU always fits in a TCP segment of `mss` bytes. */
uint32_t uroce_mpa_mulpdu(const struct uroce_mpa_half *half, uint32_t mss);

/* Makes an FPDU around the segment at `fpdu + UROCE_MPA_LENGTH_LEN`, and returns its length. */
uint32_t uroce_mpa_frame(struct uroce_mpa_half *half, uint8_t *fpdu, uint32_t segment_len);

/*
 * Checks the FPDU that starts the `len` bytes, and takes its markers out. Its length field and its
 * segment are then at `fpdu`. `*fpdu_len` gets the bytes that it took in the stream.
 */
enum uroce_mpa_result uroce_mpa_deframe(struct uroce_mpa_half *half, uint8_t *fpdu, size_t len,
					uint32_t *fpdu_len);

#endif
