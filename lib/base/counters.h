/* SPDX-License-Identifier: BSD-3-Clause */

/* What is counted. Where mlx5 has a counter for the same thing, it has mlx5's name. */

#ifndef UROCE_BASE_COUNTERS_H
#define UROCE_BASE_COUNTERS_H

#include <stdint.h>

/* Each QP has the first two lists, and so has its lcore. */
#define UROCE_TRAFFIC_COUNTERS(X) \
	X(rx_packets, "frames received") \
	X(rx_bytes, "their bytes, from the link header to the ICRC") \
	X(tx_packets, "frames built") \
	X(tx_bytes, "their bytes") \
	X(rx_write_requests, "WRITEs executed") \
	X(rx_read_requests, "READs accepted") \
	X(rx_atomic_requests, "atomics executed")

/* A QP's have 32 bits, as mlx5's do. */
#define UROCE_ERROR_COUNTERS(X) \
	X(retransmits, "request packets and READ responses sent again") \
	X(duplicate_request, "requests that had already been executed") \
	X(out_of_sequence, "requests that came ahead of their turn") \
	X(out_of_buffer, "requests that found no receive posted") \
	X(tx_naks, "NAKs sent, other than RNR") \
	X(rx_naks, "NAKs received, other than RNR") \
	X(packet_seq_err, "those of them that report a gap") \
	X(rnr_nak_retry_err, "RNR NAKs received") \
	X(implied_nak_seq_err, "responses that showed an earlier one to be lost") \
	X(local_ack_timeout_err, "timeouts that spent a retry") \
	X(roce_adp_retrans, "resends ahead of the timeout") \
	X(held_packets, "packets kept until the gap before them was filled") \
	X(np_ecn_marked_roce_packets, "packets that a switch had marked") \
	X(backlog_marks, "packets taken as marked, because our receive queue was filling") \
	X(np_cnp_sent, "congestion notifications sent") \
	X(rp_cnp_handled, "congestion notifications received and acted on") \
	X(rp_cnp_ignored, "those that slow nothing: on UD, or with congestion control off") \
	X(refused_requests, "requests that were invalid or not permitted") \
	X(memory_faults, "copies that the program's memory did not allow") \
	X(drop_bad_qkey, "a Q_Key other than the QP's") \
	X(drop_qp_state, "a QP that is not ready to receive") \
	X(drop_wrong_service, "an opcode that the QP's service lacks") \
	X(drop_wrong_address, "addresses or a VLAN other than the connection's or the port's") \
	X(drop_stale_response, "responses to nothing that is outstanding") \
	X(drop_stale_request, "duplicates of a READ or atomic that is no longer remembered") \
	X(drop_broken_message, "UC packets whose message had lost an earlier one")

#define UROCE_QP_COUNTERS(X) UROCE_TRAFFIC_COUNTERS(X) UROCE_ERROR_COUNTERS(X)

#define UROCE_COUNTERS(X) \
	UROCE_QP_COUNTERS(X) \
	X(qp_errors, "QPs that failed, other than at their program's wish") \
	X(req_cqe_error, "requests that completed in error, other than by a flush") \
	X(req_transport_retries_exceeded, "those of them whose peer did not answer") \
	X(req_rnr_retries_exceeded, "those whose peer posted no receive") \
	X(req_remote_access_errors, "those whose key, range or right the peer refused") \
	X(req_remote_invalid_request, "those that the peer found invalid") \
	X(resp_remote_access_errors, "QPs that ended on a peer's bad key, range or right") \
	X(resp_local_length_error, "QPs that ended on a message too long for its receive") \
	X(memory_waits, "times that a context was suspended until its program's memory came") \
	X(lost_completions, "completions that found their CQ full") \
	X(lost_events, "events past the limit of unread ones") \
	X(lost_log_lines, "failures of QPs that came too fast to be logged") \
	X(handed_over, "frames passed to the lcore that owns their QP") \
	X(other_traffic, "frames for ARP, ICMP or the tap") \
	X(rx_icrc_encapsulated, "frames dropped for a wrong ICRC") \
	X(drop_not_roce, "frames that are not RoCE") \
	X(drop_truncated, "frames shorter than their headers say") \
	X(drop_bad_ip, "fragments, IP options or a wrong header checksum") \
	X(drop_bad_length, "lengths that contradict each other or the opcode") \
	X(drop_bad_version, "an unknown transport version") \
	X(drop_bad_opcode, "an opcode of no known service") \
	X(drop_bad_pkey, "another partition's P_Key") \
	X(drop_no_qp, "an unknown QP or multicast group") \
	X(drop_oversized, "frames larger than any RoCE packet") \
	X(drop_handover_full, "frames for an lcore that was too far behind") \
	X(drop_no_buffer, "frames that had to be copied or kept, and found no buffer") \
	X(drop_bad_mad, "packets for QP 1 that are no message of the connection manager") \
	X(drop_port_stalled, "frames to send while the port was down or stuck") \
	X(drop_on_purpose, "frames lost because --loss, or a cut in a lab, asks for it") \
	X(drop_by_pipeline, "frames that the pipeline's program dropped") \
	X(drop_switch_full, "frames that found the buffer of a lab's switch full") \
	X(drop_bad_vcrc, "InfiniBand packets with a wrong VCRC") \
	X(drop_no_route, "InfiniBand packets for an unknown LID, or for a port that is not " \
			 "active")

/* Each struct can also be read as an array, in the order of its list. */
#define UROCE_COUNTER_FIELD(name, help) uint64_t name;

struct uroce_qp_counters {
	UROCE_QP_COUNTERS(UROCE_COUNTER_FIELD)
};

struct uroce_counters {
	UROCE_COUNTERS(UROCE_COUNTER_FIELD)
};

static inline void
uroce_counters_add(struct uroce_counters *sum, const struct uroce_counters *part)
{
#define UROCE_ADD(name, help) sum->name += part->name;
	UROCE_COUNTERS(UROCE_ADD)
#undef UROCE_ADD
}

#endif
