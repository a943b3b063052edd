/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reads the frames of a pcap or pcapng file, which may be gzipped. libpcap is not used, because it
 * gives up on a pcapng file whose interfaces differ in link type or snap length, as those of merged
 * captures do.
 */

#ifndef UROCE_ANALYZE_READER_H
#define UROCE_ANALYZE_READER_H

#include <stdbool.h>
#include <stdint.h>

#define UROCE_MAX_CAPTURED (256 * 1024)
#define UROCE_MAX_INTERFACES 4096

struct uroce_captured {
	const uint8_t *data;
	uint32_t captured; /* bytes at `data` */
	uint32_t len;	   /* on the wire */
	uint64_t time_ns;
	uint32_t link_type;
	uint32_t interface;
};

struct uroce_reader;

/* Takes ownership of `fd`. Returns NULL, with a reason, if the file is not a capture. */
struct uroce_reader *uroce_reader_open(int fd);
/*
 * Returns false at the end of the file, or if it is damaged. The frame's bytes are valid until the
 * next call.
 */
bool uroce_reader_next(struct uroce_reader *reader, struct uroce_captured *frame);
/* Why the frames ended early, or NULL if they did not. */
const char *uroce_reader_damage(const struct uroce_reader *reader);
/* How many frames the capturing program says that it dropped. */
uint64_t uroce_reader_drops(const struct uroce_reader *reader);
void uroce_reader_close(struct uroce_reader *reader);

#endif
