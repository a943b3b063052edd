/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Fuzzes the analyzer, with arbitrary files and with runs of packets that have valid ICRCs and so
 * reach further. Its counters must add up, and its findings must be plain text.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "analyze/findings.h"
#include "cm/message.h"
#include "wire.h"
#include "wire/pcapng.h"

/* A copy of just its size, so that the sanitizer sees any read past the end. */
static void
add(struct uroce_analysis *analysis, struct uroce_captured frame)
{
	uint8_t *copy = malloc(UROCE_MAX(frame.captured, 1));

	REQUIRE(copy != NULL);
	frame.data = memcpy(copy + (frame.captured == 0), frame.data, frame.captured);
	uroce_analysis_add(analysis, &frame);
	free(copy);
}

static void
read_file(struct uroce_analysis *analysis, const uint8_t *data, size_t size)
{
	int fd = memfd_create("capture", 0);
	struct uroce_captured frame;
	struct uroce_reader *reader;

	REQUIRE(pwrite(fd, data, size, 0) == (ssize_t)size);
	if ((reader = uroce_reader_open(fd)) == NULL)
		return;
	while (uroce_reader_next(reader, &frame))
		add(analysis, frame);
	uroce_reader_close(reader);
}

static void
write_mad(struct input *in, uint8_t *mad)
{
	uint8_t small = take(in, 1);
	struct uroce_cm_message message = {UROCE_CM_REQ + take_below(in, 9), small & 1,
					   .local_id = small >> 1 & 1, .remote_id = small >> 2 & 1};

	message.params.qpn = 2 + (small >> 3 & 3);
	message.params.mtu = small >> 5;
	message.reason = take(in, 1);
	uroce_cm_encode(&message, mad);
}

static void
make_packet(struct uroce_analysis *analysis, struct input *in, uint32_t psns[2])
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	uint8_t who = take(in, 1), how = take(in, 1), *payload;
	struct uroce_path_conf conf = {
		.source.gid = uroce_gid_from_ipv4((const uint8_t[]){192, 0, 2, who & 1}),
		.dest = uroce_gid_from_ipv4(
			(const uint8_t[]){192, 0, 2, who & 2 ? who & 1 : ~who & 1}),
		.traffic_class = how & 0x63};
	struct uroce_headers hdr = {take(in, 1), .dest_qpn = 2 + (who >> 2 & 3)};
	uint16_t flags = uroce_opcodes[hdr.opcode].flags;
	uint32_t *psn = &psns[(who ^ !!(flags & UROCE_F_RESPONSE)) & 1];
	struct uroce_frame frame = {bytes};
	struct uroce_path path;

	if (uroce_opcodes[hdr.opcode].op == UROCE_OP_NONE)
		return;
	hdr.psn = take_near(in, *psn + (who >> 4) - 8);
	*psn += how >> 7;
	hdr.payload_len = flags & UROCE_F_PAYLOAD ? 128 << (how >> 2 & 3) : 0;
	hdr.dma_len = flags & UROCE_F_RETH ? take_near(in, UINT64_C(100) * take(in, 1)) : 0;
	hdr.syndrome = flags & UROCE_F_AETH ? take(in, 1) : 0;
	hdr.dest_qpn -= (flags & UROCE_F_DETH) != 0;
	uroce_path_init(&path, &conf);
	uroce_path_set_flow(&path, 0, hdr.dest_qpn, 2);
	payload = memset(uroce_build(&frame, &path, &hdr), 0, hdr.payload_len);
	if (hdr.dest_qpn == UROCE_GSI_QPN && hdr.payload_len == UROCE_MAD_LEN)
		write_mad(in, payload);
	take_damage(in, bytes, path.bth_at);
	uroce_icrc_generate(&frame, path.network_at, path.framing);
	add(analysis,
	    (struct uroce_captured){
		    bytes, how & 16 ? take_below(in, frame.len + 1) : frame.len, frame.len,
		    analysis->now_ns + (UINT64_C(1) << take_below(in, 32)), PCAPNG_LINK_ETHERNET});
}

static void
check(const struct uroce_analysis *analysis)
{
	struct uroce_finding findings[UROCE_MAX_FINDINGS];
	uint64_t sums[UROCE_FLOW_COUNT_KINDS] = {0};
	const struct uroce_flow *flow;

	STAILQ_FOREACH(flow, &analysis->flows, link) {
		REQUIRE(flow->partner == NULL || flow->partner->partner == flow);
		REQUIRE(flow->counters[UROCE_COUNT_RETRANSMIT] <= flow->packets);
		REQUIRE(flow->counters[UROCE_COUNT_REUSED] +
				flow->counters[UROCE_COUNT_UNEXPECTED] <=
			flow->packets);
		for (size_t i = 0; i < UROCE_DIM(sums); i++)
			sums[i] += flow->counters[i];
	}
	for (size_t i = 0; i < UROCE_DIM(sums); i++)
		REQUIRE(sums[i] <= analysis->counters[i].count &&
			analysis->counters[i].count < INT64_MAX);
	for (unsigned int i = uroce_analysis_findings(analysis, findings); i-- > 0;) {
		const struct uroce_evidence *evidence = &findings[i].evidence;

		REQUIRE(findings[i].remedy != NULL && evidence->frame_count != 0);
		REQUIRE(evidence->frames[0] != 0 &&
			evidence->frames[evidence->frame_count - 1] <= analysis->frames);
		for (const char *at = findings[i].text; *at != '\0'; at++)
			REQUIRE(*at >= ' ' && *at <= '~');
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct uroce_analysis *analysis = uroce_analysis_create();
	struct input in = {data, size};
	uint32_t psns[2] = {0};

	/* No capture starts with this. */
	if (take(&in, 1) == 0)
		while (in.left != 0)
			make_packet(analysis, &in, psns);
	else
		read_file(analysis, data, size);
	uroce_analysis_finish(analysis);
	check(analysis);
	uroce_analysis_destroy(analysis);
	return 0;
}
