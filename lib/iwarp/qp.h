/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An iWARP QP, as bytes in and bytes out. The stream below it, which the RFCs call the lower layer
 * protocol (LLP), gives it what has arrived and asks it for what to send. It makes no system call.
 *
 * Its context's memory must be copied at once. New completions are shown to the program when the
 * caller next calls uroce_cq_publish_all().
 */

#ifndef UROCE_IWARP_QP_H
#define UROCE_IWARP_QP_H

#include "core/qp.h"
#include "iwarp/mpa.h"
#include "iwarp/rdmap.h"

#define UROCE_IWARP_MAX_TERMINATE UROCE_MPA_FPDU_LEN(UROCE_RDMAP_MAX_HEADERS)

struct uroce_llp {
	/* The QP may have something new for uroce_iwarp_output(). */
	void (*wake)(struct uroce_llp *llp);
	/*
	 * The QP has let go of the stream, which is to be closed after these last `len` bytes. Any
	 * call on the QP but uroce_iwarp_output() may lead here.
	 */
	void (*end)(struct uroce_llp *llp, const uint8_t *bytes, uint32_t len);

	union ibv_gid peer;
	uint32_t mss;
	bool peer_is_uroce;	  /* the QP sets this */
	bool peer_has_extensions; /* those of RFC 7306, as the user has said */
};

/* These are the device's: see struct uroce_qp_ops. */

extern const size_t uroce_iwarp_qp_size;

int uroce_iwarp_qp_init(struct uroce_core_qp *core);
void uroce_iwarp_qp_fini(struct uroce_core_qp *core);
int uroce_iwarp_qp_check_modify(const struct uroce_core_qp *core, const struct ibv_qp_attr *attr,
				unsigned int mask);
void uroce_iwarp_qp_modify(struct uroce_core_qp *core, const struct ibv_qp_attr *attr,
			   unsigned int mask);
void uroce_iwarp_qp_query(const struct uroce_core_qp *core, struct ibv_qp_attr *attr);
const struct uroce_qp_counters *uroce_iwarp_qp_counters(const struct uroce_core_qp *core);
bool uroce_iwarp_qp_failed_on_purpose(const struct uroce_core_qp *core);
void uroce_iwarp_qp_explain(const struct uroce_core_qp *core, char text[UROCE_FAILURE_TEXT]);
void uroce_iwarp_qp_doorbell(struct uroce_core_qp *core, bool receive_queue);

/* The rest are the LLP's. */

/* Takes a QP that is not yet in RTS there. Returns 0, or an errno with a reason. */
int uroce_iwarp_attach(struct uroce_core_qp *core, struct uroce_llp *llp,
		       const struct uroce_mpa_terms *terms);

/* A responder sends nothing until an FPDU has come, or until the second of these is called. */
bool uroce_iwarp_awaits_initiator(const struct uroce_core_qp *core);
void uroce_iwarp_stop_awaiting(struct uroce_core_qp *core);
/* Has an initiator send another empty WRITE. */
void uroce_iwarp_repeat_ready(struct uroce_core_qp *core);

/*
 * Takes the whole FPDUs at the start of the bytes, which it may change, and returns their length.
 * The next call must start with the rest. It stops early if the QP fails, or at a message for which
 * no receive is posted.
 */
size_t uroce_iwarp_input(struct uroce_core_qp *core, uint8_t *bytes, size_t len);
bool uroce_iwarp_awaits_receive(const struct uroce_core_qp *core);
/* Fails a QP that has waited long enough for a receive. `bytes` are those that it has left. */
void uroce_iwarp_give_up_receive(struct uroce_core_qp *core, const uint8_t *bytes);

/*
 * Builds whole FPDUs, and returns their length. It stops when less than UROCE_MPA_MAX_FPDU of
 * `room` is left. The LLP calls the second function once it has passed them all on, even if there
 * were none. That completes the SENDs and WRITEs.
 */
size_t uroce_iwarp_output(struct uroce_core_qp *core, uint8_t *bytes, size_t room);
void uroce_iwarp_sent(struct uroce_core_qp *core);

/* Fails the QP, whose stream has ended with that errno, or with 0 between two FPDUs. */
void uroce_iwarp_stream_ended(struct uroce_core_qp *core, int error);

#endif
