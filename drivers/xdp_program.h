/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The XDP program on an interface. The kernel detaches it when the process ends, even by a signal.
 */

#ifndef UROCE_DRIVERS_XDP_PROGRAM_H
#define UROCE_DRIVERS_XDP_PROGRAM_H

#include "drivers/port.h"

struct uroce_xdp_program {
	struct bpf_object *object;
	int link;
	bool generic; /* the NIC's driver does not run it, so the kernel does */
};

/* A queue's frames go to the kernel until it has its socket. Detach even if attaching fails. */
int uroce_xdp_attach(struct uroce_xdp_program *program, const struct uroce_port *port, bool jumbo);
/* These two return 0, or an errno with no reason. */
int uroce_xdp_set_address(const struct uroce_xdp_program *program,
			  const struct uroce_address *address, bool is_ours);
int uroce_xdp_add_socket(const struct uroce_xdp_program *program, uint32_t queue, int socket);
void uroce_xdp_detach(struct uroce_xdp_program *program);

#endif
