/* SPDX-License-Identifier: BSD-3-Clause */

#include "captures.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const struct uroce_frame *
captured(const char *name, unsigned int number)
{
	static uint8_t bytes[UINT16_MAX];
	static struct uroce_frame frame = {.data = bytes};
	const char *directory = getenv("UROCE_CAPTURES");
	char path[PATH_MAX], error[PCAP_ERRBUF_SIZE];
	struct pcap_pkthdr *header;
	const u_char *data;
	pcap_t *file;

	if (directory == NULL || access(directory, R_OK) != 0) {
		fprintf(stderr, "skipped: UROCE_CAPTURES names no directory of captures\n");
		cr_skip_test();
	}
	snprintf(path, sizeof(path), "%s/%s.pcap", directory, name);
	cr_assert_not_null(file = pcap_open_offline(path, error), "%s", error);
	for (; number > 0 && pcap_next_ex(file, &header, &data) == 1; number--)
		memcpy(bytes, data, frame.len = header->caplen);
	pcap_close(file);
	return number == 0 ? &frame : NULL;
}

struct uroce_packet
captured_packet(const char *name, unsigned int number)
{
	const struct uroce_frame *frame = captured(name, number);
	struct uroce_packet pkt;

	cr_assert(frame != NULL && uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK);
	return pkt;
}
