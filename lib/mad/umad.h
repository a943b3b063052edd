/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What passes between the daemon and a port that a program has opened with libibumad. Each request
 * on the connection gets a reply. The reply to the handshake passes a second socket, on which each
 * received message comes as a struct uroce_mad_message and its bytes.
 */

#ifndef UROCE_MAD_UMAD_H
#define UROCE_MAD_UMAD_H

#include "base/error.h"
#include "mad/agents.h"

enum uroce_umad_op {
	UROCE_UMAD_QUERY,
	UROCE_UMAD_REGISTER,
	UROCE_UMAD_UNREGISTER, /* the message's agent */
	UROCE_UMAD_SEND,       /* the message's bytes follow */
};

struct uroce_umad_request {
	uint32_t op;
	struct uroce_agent_conf agent;
	struct uroce_mad_message message;
};

struct uroce_umad_reply {
	int32_t error;
	uint32_t agent;
	uint64_t guid; /* in network order */
	struct uroce_ib_port port;
	char reason[UROCE_REASON_SIZE];
};

#endif
