/* SPDX-License-Identifier: BSD-3-Clause */

/* What a device asks of a QP. It holds the QP by its core part, and sees nothing else of it. */

#ifndef UROCE_TRANSPORT_QP_H
#define UROCE_TRANSPORT_QP_H

#include "transport/transport.h"

/* What an operator is told about a QP. It holds no pointer, and no key except a refused one. */
struct uroce_qp_report {
	/* The device fills these in. */
	uint32_t qpn;
	uint32_t lane;
	int32_t pid; /* of its program; 0 if that is not known */
	uint32_t uid;
	uint8_t type, state;
	uint8_t tenant, traffic_class;
	uint32_t sends, receives; /* posted and not completed; the second may be an SRQ's */

	uint32_t dest_qpn;
	union ibv_gid dest; /* zero until the QP is connected */
	uint32_t mtu;
	uint32_t unacked_psn, next_psn, expected_psn;
	uint32_t srtt_ns;  /* the smoothed round-trip time; 0 until one is measured */
	double limit_gbps; /* the rate that congestion control allows; 0 for no limit */
	struct uroce_qp_counters counters;
	char failure[UROCE_FAILURE_TEXT];
};

/* The bytes to allocate for a QP, which starts with its struct uroce_core_qp. */
extern const size_t uroce_qp_size;

/*
 * The caller has filled in the core part and zeroed the rest. Returns 0 or ENOMEM. uroce_qp_fini()
 * may be called whether or not this was called or has succeeded.
 */
int uroce_qp_init(struct uroce_core_qp *core);
void uroce_qp_fini(struct uroce_core_qp *core);

/*
 * ibv_modify_qp() in two steps, between which the caller resolves `path` if the mask has IBV_QP_AV.
 * Each returns 0, or an errno with a reason and nothing changed.
 */
int uroce_qp_check_modify(const struct uroce_core_qp *core, const struct ibv_qp_attr *attr,
			  unsigned int mask);
int uroce_qp_modify(struct uroce_core_qp *core, const struct ibv_qp_attr *attr, unsigned int mask,
		    const struct uroce_path *path);

void uroce_qp_query(const struct uroce_core_qp *core, struct ibv_qp_attr *attr);

/* Fills in the transport's part of a report. */
void uroce_qp_describe(const struct uroce_core_qp *core, struct uroce_qp_report *report);

/* Whether it has ever sent or received a packet. */
bool uroce_qp_has_had_traffic(const struct uroce_core_qp *core);

/* The port has the table of P_Keys, so after each change its owner sets the one to send. */
uint16_t uroce_qp_pkey_index(const struct uroce_core_qp *core);
void uroce_qp_set_pkey(struct uroce_core_qp *core, uint16_t pkey);

/* The number of the QP that it is connected to; 0 if there is none. */
uint32_t uroce_qp_dest_qpn(const struct uroce_core_qp *core);

bool uroce_qp_is_connected_to(const struct uroce_core_qp *core, const union ibv_gid *gid,
			      uint32_t qpn);

/* Whether the QP's own program has moved it to the error state. */
bool uroce_qp_failed_on_purpose(const struct uroce_core_qp *core);

/* Says in one line why the QP is in the error state. The text is empty if it has not failed. */
void uroce_qp_explain(const struct uroce_core_qp *core, char text[UROCE_FAILURE_TEXT]);

/*
 * Takes a packet whose ICRC and P_Key have been checked, and for UD its destination address.
 * Returns whether frames that are predicted from it may go to uroce_qp_input_run().
 */
bool uroce_qp_input(struct uroce_core_qp *core, const struct uroce_packet *pkt);
/* The same for the packet of `frame`, which may take the fast path too. */
bool uroce_qp_input_first(struct uroce_core_qp *core, const struct uroce_packet *pkt,
			  const struct uroce_frame *frame);

/*
 * Takes frames that uroce_count_predicted() has matched with `pkt`, the packet before them. It
 * stops at a bad ICRC, and returns how many it has taken. `pkt` is overwritten.
 */
unsigned int uroce_qp_input_run(struct uroce_core_qp *core, struct uroce_packet *pkt,
				const struct uroce_frame *frames, unsigned int count);

/* The program has posted to one of the QP's queues. */
void uroce_qp_doorbell(struct uroce_core_qp *core, bool receive_queue);

/* Fails the QP, because the SRQ that it has taken a receive from is being destroyed. */
void uroce_qp_on_srq_destroyed(struct uroce_core_qp *core);

/*
 * Between batches, these have a shared XRC QP work on another context's SRQs, keys and memory. If
 * it is still busy with a request, the first returns false and has the peer send again, and the
 * second fails the QP.
 */
bool uroce_qp_try_to_move(struct uroce_core_qp *core, struct uroce_core_context *context);
void uroce_qp_move(struct uroce_core_qp *core, struct uroce_core_context *context);

#endif
