/* SPDX-License-Identifier: BSD-3-Clause */

/* Reading scripts, and holding what happened against them. */
#include "talk_script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "wire/icrc.h"
#include "wire/parse.h"

#define LINE_SIZE 512

/* Frames that no expectation has taken yet. Past SCRIPT_ITEMS they are only counted. */
static struct {
	unsigned int count;
	uint32_t len[SCRIPT_ITEMS];
	uint8_t data[SCRIPT_ITEMS][UROCE_MAX_FRAME];
} sent;

void
script_read(struct script *script, const char *format, va_list args)
{
	char *rest = script->text;

	vsnprintf(script->text, sizeof(script->text), format, args);
	for (script->count = 0; rest != NULL && script->count < SCRIPT_ITEMS;) {
		const char *item = strsep(&rest, ";");

		if (item[strspn(item, " ")] != '\0')
			script->items[script->count++] = item;
	}
}

/* What follows `word` in the item, if it stands there alone or before `next`. */
static const char *
find_word(const char *item, const char *word, char next)
{
	size_t len = strlen(word);

	for (const char *at = item; (at = strstr(at, word)) != NULL; at++)
		if ((at == item || at[-1] == ' ') &&
		    (at[len] == next || (next == ' ' && at[len] == '\0')))
			return at + len;
	return NULL;
}

bool
script_has(const char *item, const char *word)
{
	return find_word(item, word, ' ') != NULL;
}

uint64_t
script_value(const char *item, const char *key, uint64_t otherwise)
{
	const char *at = find_word(item, key, '=');

	return at != NULL ? strtoull(at + 1, NULL, 0) : otherwise;
}

unsigned int
script_name(const char *item, const char *const *names, unsigned int count)
{
	unsigned int index = 0;

	while (index < count && (names[index] == NULL || !script_has(item, names[index])))
		index++;
	cr_assert_lt(index, count, "nothing is named in '%s'", item);
	return index;
}

void
talk_record(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	if (sent.count < SCRIPT_ITEMS) {
		memcpy(sent.data[sent.count], frame->data, frame->len);
		sent.len[sent.count] = frame->len;
	}
	sent.count++;
}

unsigned int
talk_skip(void)
{
	unsigned int count;

	wait_us(0);
	count = sent.count;
	sent.count = 0;
	return count;
}

static void
describe_packet(FILE *out, unsigned int index, const char *wanted)
{
	struct uroce_packet pkt = {0};
	const struct uroce_headers *hdr = &pkt.hdr;
	uint64_t from = script_value(wanted, "from", UINT64_MAX);
	const char *name;

	talk.sent = (struct uroce_frame){sent.data[index], sent.len[index], 0};
	cr_assert(uroce_parse(talk.sent.data, talk.sent.len, &pkt) == UROCE_PARSE_OK &&
		  uroce_icrc_ok(&pkt));
	name = pkt.info->name;
	for (unsigned int i = 0; i < UROCE_DIM(script_naks); i++)
		if (script_naks[i].syndrome == (hdr->syndrome < UROCE_AETH_NAK
							? hdr->syndrome & UROCE_AETH_KIND
							: hdr->syndrome))
			name = script_naks[i].name;
	fprintf(out, "%s psn=%u len=%u ack=%d se=%d qpn=%u opcode=%u", name, hdr->psn,
		hdr->payload_len, hdr->ack_req, hdr->solicited, hdr->dest_qpn, hdr->opcode);
	if (pkt.info->flags & UROCE_F_DETH)
		fprintf(out, " qkey=%#x src=%u", hdr->qkey, hdr->src_qpn);
	if (pkt.info->flags & UROCE_F_XRCETH)
		fprintf(out, " srq=%u", hdr->srqn);
	if (pkt.info->flags & (UROCE_F_RETH | UROCE_F_ATOMICETH))
		fprintf(out,
			" va=%#" PRIx64 " rkey=%#x dma=%u swap=%" PRIu64 " cmp=%" PRIu64
			" smask=%" PRIu64 " cmask=%" PRIu64,
			hdr->va, hdr->rkey, hdr->dma_len, hdr->swap_add, hdr->compare,
			hdr->swap_mask, hdr->compare_mask);
	if (pkt.info->flags & UROCE_F_AETH)
		fprintf(out, " code=%u msn=%u orig=%" PRIu64, hdr->syndrome & UROCE_AETH_CODE,
			hdr->msn, hdr->original);
	if (pkt.info->flags & (UROCE_F_IMMDT | UROCE_F_IETH))
		fprintf(out, " imm=%u", hdr->imm);
	if (from != UINT64_MAX && memcmp(pkt.payload, talk.memory + from, hdr->payload_len) == 0)
		fprintf(out, " from=%" PRIu64, from);
}

#define NAMED(prefix, name) [prefix##name] = #name

static bool
describe_completion(FILE *out)
{
	static const char *const statuses[] = {
		NAMED(IBV_WC_, SUCCESS),	   NAMED(IBV_WC_, LOC_LEN_ERR),
		NAMED(IBV_WC_, LOC_QP_OP_ERR),	   NAMED(IBV_WC_, LOC_PROT_ERR),
		NAMED(IBV_WC_, WR_FLUSH_ERR),	   NAMED(IBV_WC_, MW_BIND_ERR),
		NAMED(IBV_WC_, BAD_RESP_ERR),	   NAMED(IBV_WC_, LOC_ACCESS_ERR),
		NAMED(IBV_WC_, REM_INV_REQ_ERR),   NAMED(IBV_WC_, REM_ACCESS_ERR),
		NAMED(IBV_WC_, REM_OP_ERR),	   NAMED(IBV_WC_, RETRY_EXC_ERR),
		NAMED(IBV_WC_, RNR_RETRY_EXC_ERR),
	};
	static const char *const opcodes[] = {
		NAMED(IBV_WC_, SEND),	   NAMED(IBV_WC_, RDMA_WRITE),
		NAMED(IBV_WC_, RDMA_READ), NAMED(IBV_WC_, COMP_SWAP),
		NAMED(IBV_WC_, FETCH_ADD), NAMED(IBV_WC_, BIND_MW),
		NAMED(IBV_WC_, LOCAL_INV), NAMED(IBV_WC_, ATOMIC_WRITE),
		NAMED(IBV_WC_, RECV),	   NAMED(IBV_WC_, RECV_RDMA_WITH_IMM),
	};
	struct ibv_wc wc;

	if (ibv_poll_cq(talk.cq, 1, &wc) != 1)
		return false;
	talk.wc = wc;
	fprintf(out, "%" PRIu64 " %s %s len=%u", wc.wr_id, statuses[wc.status], opcodes[wc.opcode],
		wc.byte_len);
	if (wc.wc_flags & IBV_WC_WITH_IMM)
		fprintf(out, " imm=%u", be32toh(wc.imm_data));
	if (wc.wc_flags & IBV_WC_WITH_INV)
		fprintf(out, " inv=%u", wc.invalidated_rkey);
	if (wc.wc_flags & IBV_WC_GRH)
		fprintf(out, " grh src=%u sl=%u", wc.src_qp, wc.sl);
	fprintf(out, " qpn=%u", wc.qp_num);
	return true;
}

static bool
describe_event(FILE *out)
{
	static const char *const names[] = {
		NAMED(IBV_EVENT_, CQ_ERR),
		NAMED(IBV_EVENT_, QP_FATAL),
		NAMED(IBV_EVENT_, QP_REQ_ERR),
		NAMED(IBV_EVENT_, QP_ACCESS_ERR),
		NAMED(IBV_EVENT_, COMM_EST),
		NAMED(IBV_EVENT_, SQ_DRAINED),
		NAMED(IBV_EVENT_, SRQ_LIMIT_REACHED),
		NAMED(IBV_EVENT_, QP_LAST_WQE_REACHED),
	};
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *cq_context;

	if (uroce_get_cq_event(talk.channel, &cq, &cq_context) == 0) {
		cr_assert(cq == talk.cq && cq_context == &talk);
		uroce_ack_cq_events(cq, 1);
		fputs("COMPLETION", out);
		return true;
	}
	if (uroce_get_async_event(talk.context, &event) != 0)
		return false;
	if (event.event_type == IBV_EVENT_CQ_ERR)
		cr_assert_eq(event.element.cq, talk.cq);
	else if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		cr_assert_eq(event.element.srq, talk.srq);
	else
		cr_assert_eq(event.element.qp, talk.qp);
	uroce_ack_async_event(&event);
	fputs(names[event.event_type], out);
	return true;
}

static bool
describe(char line[LINE_SIZE], enum talk_log log, unsigned int index, const char *wanted)
{
	FILE *out = fmemopen(line, LINE_SIZE, "w");
	bool exists = index < sent.count;

	if (log != TALK_PACKETS)
		exists = log == TALK_COMPLETIONS ? describe_completion(out) : describe_event(out);
	else if (exists)
		describe_packet(out, index, wanted);
	if (!exists)
		fputs("nothing", out);
	fclose(out);
	return exists;
}

static bool
has_all_words(const char *line, const char *wanted)
{
	char copy[LINE_SIZE], *rest = copy;

	snprintf(copy, sizeof(copy), "%s", wanted);
	for (const char *word; (word = strsep(&rest, " ")) != NULL;)
		if (*word != '\0' && !script_has(line, word))
			return false;
	return true;
}

void
talk_match(const char *file, int line, enum talk_log log, const char *format, ...)
{
	char found[LINE_SIZE];
	struct script script;

	SCRIPT_READ(&script, format);
	wait_us(0);
	for (unsigned int i = 0; i < script.count; i++)
		cr_assert(describe(found, log, i, script.items[i]) &&
				  has_all_words(found, script.items[i]),
			  "%s:%d: wanted '%s', found '%s'", file, line, script.items[i], found);
	cr_assert_not(describe(found, log, script.count, ""), "%s:%d: also found '%s'", file, line,
		      found);
	if (log == TALK_PACKETS)
		sent.count = 0;
}
