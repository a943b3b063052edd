/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager's messages. Each is a management datagram (MAD), from one QP 1 to another.
 */

#ifndef UROCE_CM_MESSAGE_H
#define UROCE_CM_MESSAGE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define UROCE_MAD_LEN 256
#define UROCE_GSI_QPN 1
#define UROCE_GSI_QKEY UINT32_C(0x80010000)
#define UROCE_CM_MAX_PRIVATE 255 /* what librdmacm can pass, and iWARP can carry */

enum uroce_cm_attribute {
	UROCE_CM_REQ = 0x10,
	UROCE_CM_MRA,
	UROCE_CM_REJ,
	UROCE_CM_REP,
	UROCE_CM_RTU,
	UROCE_CM_DREQ,
	UROCE_CM_DREP,
	UROCE_CM_SIDR_REQ,
	UROCE_CM_SIDR_REP,
};

enum uroce_cm_reason {
	UROCE_REJ_TIMEOUT = 4,
	UROCE_REJ_INVALID_COMM_ID = 6,
	UROCE_REJ_INVALID_SERVICE_ID = 8,
	UROCE_REJ_INVALID_TRANSPORT_TYPE = 9,
	UROCE_REJ_STALE_CONN = 10,
	UROCE_REJ_INVALID_MTU = 26,
	UROCE_REJ_CONSUMER_DEFINED = 28,
	UROCE_REJ_VENDOR_OPTION = 35,
	UROCE_SIDR_UNSUPPORTED = 1,
	UROCE_SIDR_REJECT = 2,
};

/* What a REJ or an MRA refers to. */
enum uroce_cm_message_type {
	UROCE_CM_ABOUT_REQ,
	UROCE_CM_ABOUT_REP,
	UROCE_CM_ABOUT_OTHER,
};

enum uroce_cm_transport_type {
	UROCE_CM_RC,
	UROCE_CM_UC,
	UROCE_CM_EXTENDED = 3, /* the extended transport type says which */
};

#define UROCE_CM_EXTENDED_XRC 1

/* The connection parameters that a REQ or a REP carries. */
struct uroce_cm_params {
	uint32_t qpn;
	uint32_t psn; /* the first PSN that the sender expects to receive */
	uint32_t qkey;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry_count; /* for the recipient's QP */
	uint32_t srq;
	uint32_t transport_type; /* enum uroce_cm_transport_type */
	uint32_t extended_type;
	uint32_t mtu; /* enum ibv_mtu */
	uint32_t ack_timeout;
	uint32_t traffic_class;
	uint32_t service_level;
	uint32_t flow_label;
	/* Enhanced connection establishment (ECE): options whose meaning is that vendor's. */
	uint32_t ece_vendor, ece_options;
	uint32_t private_len; /* in a received message, the size of its whole field */
	uint8_t private_data[UROCE_CM_MAX_PRIVATE];
};

static inline bool
uroce_cm_is_xrc(const struct uroce_cm_params *params)
{
	return params->transport_type == UROCE_CM_EXTENDED &&
	       params->extended_type == UROCE_CM_EXTENDED_XRC;
}

struct uroce_cm_address {
	union ibv_gid gid;
	uint32_t port;
};

/* A decoded message. Each kind has only some of these members. "Local" means the sender's. */
struct uroce_cm_message {
	enum uroce_cm_attribute attribute;
	uint64_t transaction;
	uint64_t guid; /* in network order */
	uint32_t local_id;
	uint32_t remote_id;
	uint32_t port_space; /* enum rdma_port_space: with the port, it makes the service ID */
	struct uroce_cm_address source, dest;
	uint32_t device, gid_index; /* of `dest`, in one that has been received */
	uint32_t remote_timeout;    /* this and the next are encoded like `ack_timeout` */
	uint32_t local_timeout;
	uint32_t max_retries;
	uint32_t message_type; /* enum uroce_cm_message_type */
	uint32_t reason;
	bool is_from_this_host; /* by any of its addresses, whatever `source` says */
	uint32_t xrc_qpn;	/* a REP for XRC names its QP in the field for an EE context */
	struct uroce_cm_params params;
};

/* How many bytes of private data a message of that kind can carry. */
uint32_t uroce_cm_max_private_data(enum uroce_cm_attribute attribute);

void uroce_cm_encode(const struct uroce_cm_message *message, uint8_t mad[UROCE_MAD_LEN]);

/* On InfiniBand a REQ names the ports, and not IP addresses. Other messages stay as they are. */
void uroce_cm_set_primary_path(uint8_t mad[UROCE_MAD_LEN], uint16_t local_lid, uint16_t remote_lid,
			       const union ibv_gid *local, const union ibv_gid *remote);

/*
 * False if it is none of the messages above. The GIDs are those that a request claims, and
 * otherwise zero. The caller replaces them with the packet's.
 */
bool uroce_cm_decode(const uint8_t mad[UROCE_MAD_LEN], struct uroce_cm_message *message);

#endif
