/* SPDX-License-Identifier: BSD-3-Clause */

/* A client and a server that use the connection managers of two simulated devices. */

#ifndef UROCE_TEST_CM_PAIR_H
#define UROCE_TEST_CM_PAIR_H

#include <criterion/criterion.h>

#include "sim/network.h"

#define SPACE_TCP 0x0106
#define PORT 7471
#define NO_EVENT 99

struct side {
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	union ibv_gid gid;
	uint32_t id;		   /* of the latest event, or creation */
	struct uroce_cm_info info; /* of the latest call */
};

extern struct uroce_sim *sim;
extern struct side client, server;
extern uint32_t listener;

/* Opens both sides, on IPv4 if the seed is odd and on IPv6 if not, and creates their ids. */
void start(uint64_t seed, uint32_t space, struct uroce_faults faults);
void open_side(struct side *side, const char *address, struct uroce_faults faults);
/* The server's id listens on PORT, and the client's is bound. */
void create_ids(uint32_t space);
/* Once both programs have gone, the devices must fall silent. */
void stop(void);

/* Returns the command's errno. */
int act(struct side *side, uint32_t id, enum uroce_cm_action action, uint32_t value,
	struct uroce_cm_info info);
/* An action on the side's current id that must succeed, with `text` as its private data. */
void step(struct side *side, enum uroce_cm_action action, const char *text);

/* The next event or NO_EVENT, with `id` and `info` filled in. A request leaves its backlog. */
unsigned int event_within(struct side *side, uint64_t duration_ns);
/* The same, within a minute. */
unsigned int next_event(struct side *side);

/* The client connects, and the server reads its request. */
void request(void);
void connect_both(void);

#endif
