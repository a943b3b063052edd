/* SPDX-License-Identifier: BSD-3-Clause */

/* The agents of a node, and the built-in subnet manager. */

#ifndef UROCE_MAD_MANAGEMENT_PVT_H
#define UROCE_MAD_MANAGEMENT_PVT_H

#include "base/compiler.h"
#include "mad/management.h"

/* A Get or a Set. The agent overwrites `data` with its answer. */
struct mad_request {
	struct uroce_subnet_port *in;
	uint16_t attribute;
	uint32_t modifier;
	bool is_set;
	uint8_t *data;
	/* A link that must train again; or NULL. */
	struct uroce_subnet_port *to_train;
};

static inline struct uroce_management *
management_of(const struct uroce_subnet_node *node)
{
	return UROCE_CONTAINER_OF(node->subnet, struct uroce_management, subnet);
}

/* These two return the response's status. */
uint16_t uroce_sma_serve(struct mad_request *request);
uint16_t uroce_pma_serve(struct mad_request *request);

/* Gives out LIDs and routes, and makes every port that is up active. */
void uroce_manager_sweep(struct uroce_subnet *subnet);

#endif
