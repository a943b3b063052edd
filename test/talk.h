/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Protocol tests as conversations. One real QP runs in virtual time, and the test is its peer.
 *
 * A script is items apart by ';', each a name and then words such as "psn=3" or "fence". An
 * expectation must match every item that came, in order, but only in the words that it names.
 */

#ifndef UROCE_TEST_TALK_H
#define UROCE_TEST_TALK_H

#include <criterion/criterion.h>
#include <errno.h>
#include <uroce.h>

#include "sim/memory.h"
#include "sim/sim.h"

#define TALK_MTU 256
#define TALK_MEMORY 65536
#define TALK_IOVA 0x100000 /* the address of the memory in requests; "at=" counts from here */
#define TALK_PEER_QPN 0xc4
#define TALK_QKEY 0x1234
#define TALK_FILL 0xab	     /* injected payloads, unless "fill=" says otherwise */
#define TALK_TIMEOUT_US 4195 /* a little over 4.096 us * 2^10 */
/* What an adapter does, and so what most conversations are about. */
#define TALK_GO_BACK_N "selective_recovery=0 early_retry=1 max_inflight_kb=4096"
#define TALK_RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

struct talk_conf {
	bool named;	       /* only so that the list of the others may be empty */
	enum ibv_qp_type type; /* 0: RC */
	const char *addresses; /* NULL: 192.0.2.1 */
	const char *peer;      /* NULL: 192.0.2.2 */
	const char *tuning;    /* NULL: TALK_GO_BACK_N, or the defaults if `talk_selective` */
	uint32_t port_mtu;
	uint32_t qpn, rkey; /* 0: any */
	uint64_t iova;	    /* 0: TALK_IOVA, which scripts count on */
	int cqe;
	bool srq;
	bool deferred;
	bool masked;
	bool restart_resumed_reads;
};

struct talk {
	struct uroce_sim *sim;
	struct uroce_sim_host *host;
	struct uroce_sim_mem mem;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	struct ibv_qp_attr attr;     /* for the coming transitions; a test may change it first */
	struct uroce_path_conf peer; /* how injected packets come */
	uint64_t last_wr_id;	     /* requests and receives are numbered together, from 1 */
	struct uroce_frame sent;     /* the newest frame that expect() has matched */
	struct ibv_wc wc;	     /* the newest that completes() has matched */
	alignas(8) uint8_t memory[TALK_MEMORY];
};

extern struct talk talk;
extern bool talk_selective;

/* Two tests of one conversation: going back N, and with the default tuning's selective recovery. */
#define TestBothWays(suite, name) \
	static void name(void); \
	Test(suite, name##_going_back_n) \
	{ \
		name(); \
	} \
	Test(suite, name##_with_selective_recovery) \
	{ \
		talk_selective = true; \
		name(); \
	} \
	static void name(void)

/* talk_open() leaves the QP in RESET, and talk_start() in RTS. Both take a talk_conf's fields. */
#define talk_open(...) talk_open_with(&(struct talk_conf){.named = true, __VA_ARGS__})
#define talk_start(...) (talk_open(__VA_ARGS__), talk_advance(IBV_QPS_RTS))
void talk_open_with(const struct talk_conf *conf);
/* The mask for the usual step into `state`. */
int talk_mask(enum ibv_qp_state state);
void talk_advance(enum ibv_qp_state state);
int talk_move(enum ibv_qp_state state);
enum ibv_qp_state talk_state(void);
/* Makes `talk.qp` a new RC QP in RTS, with `talk.attr`. Its receives complete in `talk.cq`. */
void talk_add_qp(struct ibv_cq *send_cq);
struct uroce_transport *talk_transport(void);
/* Fails if anything was sent or completed that no expectation took, or if an object is stuck. */
void talk_close(void);

/* The memory's first contents. */
uint8_t talk_byte(size_t at);
bool talk_untouched(size_t from, size_t to);
bool talk_filled(size_t from, size_t to, uint8_t fill);
uint64_t *talk_word(size_t at);
uint64_t talk_counter(const char *name);
void talk_unmap(size_t from, size_t to);

/* Posts a chain: "WRITE len=600 at=0 fence; RECV len=64". Returns the errno. */
uroce_printf(1) int try_post(const char *format, ...);
#define post(...) cr_assert_eq(try_post(__VA_ARGS__), 0, "%s", uroce_last_error())

/* Builds one packet, which the test may then damage. The frame is static. */
uroce_printf(1) struct uroce_frame *talk_build(const char *format, ...);
void talk_reseal(struct uroce_frame *frame);
void inject_frame(const struct uroce_frame *frame);
/* The packets arrive as one burst. */
uroce_printf(1) void inject(const char *format, ...);

void wait_us(uint64_t us);

enum talk_log {
	TALK_PACKETS,
	TALK_COMPLETIONS,
	TALK_EVENTS
};
uroce_printf(4) void talk_match(const char *file, int line, enum talk_log log, const char *format,
				...);
/* Forgets the packets sent so far, and returns how many they were. */
unsigned int talk_skip(void);

/* In a packet, "from=N" says that its payload is the memory at N. */
#define expect(...) talk_match(__FILE__, __LINE__, TALK_PACKETS, __VA_ARGS__)
#define completes(...) talk_match(__FILE__, __LINE__, TALK_COMPLETIONS, __VA_ARGS__)
#define raises(...) talk_match(__FILE__, __LINE__, TALK_EVENTS, __VA_ARGS__)
#define NOTHING " "

/* The call fails with that errno, and a reason that has those words. */
#define refused(error, words, result) \
	do { \
		cr_assert_eq(result, error, "%s", uroce_last_error()); \
		cr_assert(strstr(uroce_last_error(), words) != NULL, "the reason was: %s", \
			  uroce_last_error()); \
	} while (0)
#define refused_null(error, words, result) refused(error, words, (result) == NULL ? errno : 0)

#endif
