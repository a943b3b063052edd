/* SPDX-License-Identifier: BSD-3-Clause */

/* Frames from hardware adapters and Soft-RoCE, in the directory that UROCE_CAPTURES names. */
#include <criterion/criterion.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <unistd.h>

#include "wire/icrc.h"
#include "wire/parse.h"

static unsigned int
count_roce_frames(const char *path)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *file = pcap_open_offline(path, error);
	unsigned int frames = 0, roce = 0;
	struct pcap_pkthdr *header;
	const u_char *data;

	cr_assert_not_null(file, "%s", error);
	while (pcap_next_ex(file, &header, &data) == 1) {
		struct uroce_packet pkt;
		enum uroce_parse_result result = uroce_parse(data, header->caplen, &pkt);

		frames++;
		if (result == UROCE_PARSE_NOT_ROCE)
			continue;
		cr_assert(result == UROCE_PARSE_OK && uroce_icrc_ok(&pkt),
			  "%s, frame %u: result %d", path, frames, result);
		roce++;
	}
	pcap_close(file);
	return roce;
}

Test(captures, every_roce_frame_parses_and_has_a_good_icrc, .timeout = 60)
{
	/* So that a frame cannot pass by being taken for something else. */
	static const struct {
		const char *name;
		unsigned int frames;
	} files[] = {
		{"hw-cx4lx-cnp", 1},
		{"hw-mlx-rocev1-write-ack", 2},
		{"hw-mlx-vlan-cm-send-ack", 5},
		{"mixed-cx4-rxe-write-ack", 4},
		{"synthetic-uc-ipv4-ipv6", 2},
		{"rxe-cm", 96},
		{"rxe-rping", 65},
		{"rxe-pingpong-rc", 20},
		{"rxe-pingpong-uc", 10},
		{"rxe-pingpong-ud", 10},
		{"rxe-send-bw", 20},
		{"rxe-write-bw", 20},
		{"rxe-read-bw", 20},
		{"rxe-atomic-bw", 10},
	};
	const char *directory = getenv("UROCE_CAPTURES");
	char path[4096];

	if (directory == NULL || access(directory, R_OK) != 0) {
		cr_log_warn("skipped: UROCE_CAPTURES names no directory of captures");
		cr_skip_test();
	}
	for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++) {
		snprintf(path, sizeof(path), "%s/%s.pcap", directory, files[i].name);
		cr_assert_eq(count_roce_frames(path), files[i].frames, "%s", path);
	}
}
