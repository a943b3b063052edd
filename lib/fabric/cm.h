/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * RC connections through a fabric's RDMA CM, for services whose peers are other people's programs.
 *
 * The ids and events are librdmacm's, on either kind of fabric. No id is given a QP: the caller
 * moves its own, which may be on another fabric of the same device. No call waits for the network.
 */

#ifndef UROCE_FABRIC_CM_H
#define UROCE_FABRIC_CM_H

#include "fabric/fabric.h"
#include "verbs/cma.h"

struct fabric_cm {
	const struct fabric_cm_ops *ops;
	struct uroce_fabric *fabric;
	int fd;	       /* readable when get_event() has something to do */
	uint16_t port; /* that it listens on */
};

/* Those that return int give 0, or an errno with a reason. */
struct fabric_cm_ops {
	/* On all of the device's addresses, in RDMA_PS_TCP, until close(). 0 is any port. */
	int (*listen)(struct fabric_cm *cm, uint16_t port);
	/* One at a time: `param` must last until the id's first event. NULL, with a reason. */
	struct rdma_cm_id *(*connect)(struct fabric_cm *cm, const char *address, uint16_t port,
				      struct rdma_conn_param *param);
	/* EAGAIN if there is none. The id of a CONNECT_REQUEST is the caller's to destroy. */
	int (*get_event)(struct fabric_cm *cm, struct uroce_cma_event *event);
	int (*init_qp_attr)(struct fabric_cm *cm, struct rdma_cm_id *id, struct ibv_qp_attr *attr,
			    int *mask);
	int (*accept)(struct fabric_cm *cm, struct rdma_cm_id *id, struct rdma_conn_param *param);
	int (*reject)(struct fabric_cm *cm, struct rdma_cm_id *id, const void *data, uint8_t len);
	int (*establish)(struct fabric_cm *cm, struct rdma_cm_id *id);
	/* Disconnects too. No event of the id comes afterwards. */
	void (*destroy_id)(struct fabric_cm *cm, struct rdma_cm_id *id);
	/* The caller's ids must have been destroyed. */
	void (*close)(struct fabric_cm *cm);
};

/* The changes that take a connection's QP from INIT to RTR, and then to RTS. */
struct fabric_qp_steps {
	struct ibv_qp_attr attrs[2];
	int masks[2];
};

/* All three return NULL with a reason. The first picks the one of the others that fits. */
struct fabric_cm *uroce_fabric_cm_open(struct uroce_fabric *fabric);
struct fabric_cm *uroce_fabric_cm_open_own(struct uroce_fabric *fabric);
struct fabric_cm *uroce_fabric_cm_open_system(struct uroce_fabric *fabric);

/* An address vector that has only the peer's address. */
struct ibv_ah_attr uroce_fabric_cm_path_to_peer(struct rdma_cm_id *id);

/* After a CONNECT_REQUEST or CONNECT_RESPONSE. `param` gives the depths of READs. */
int uroce_fabric_cm_steps(struct fabric_cm *cm, struct rdma_cm_id *id,
			  const struct rdma_conn_param *param, struct fabric_qp_steps *steps);
int uroce_fabric_qp_take_steps(const struct uroce_fabric *fabric, struct ibv_qp *qp,
			       struct fabric_qp_steps *steps);

#endif
