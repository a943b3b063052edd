/* SPDX-License-Identifier: BSD-3-Clause */

#include "later.h"

#include "rnic.h"
#include "verbs/log.h"
#include "verbs/verbs.h"

/* The start of struct ibv_mr_init_attr. What follows it is for memory that only an RNIC has. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
};

#define HAS_IOVA 1
#define HAS_ADDR 2
/* ibv_query_port_speed() counts in units of this. */
#define SPEED_UNIT_MBPS 100

struct ibv_mr *
ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr)
{
	const struct mr_init_attr *attr = (const void *)mr_init_attr;

	RNIC_FORWARD(ibv_reg_mr_ex, (pd, mr_init_attr));
	if ((attr->comp_mask & ~(uint64_t)HAS_IOVA) == HAS_ADDR)
		return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
					attr->comp_mask & HAS_IOVA ? attr->iova
								   : (uintptr_t)attr->addr,
					attr->access);
	uroce_set_error(EOPNOTSUPP,
			"a region has an address and perhaps an IOVA, and nothing else");
	uroce_debug_failure(__func__);
	return NULL;
}

int
ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
	struct ibv_port_attr attr;
	int error;

	RNIC_FORWARD(ibv_query_port_speed, (context, port_num, port_speed));
	error = uroce_query_port_ex(context, UROCE_MIN(port_num, UINT8_MAX), &attr, sizeof(attr));
	if (error == 0)
		*port_speed = attr.state == IBV_PORT_ACTIVE ? UROCE_PORT_MBPS / SPEED_UNIT_MBPS : 0;
	return error;
}
