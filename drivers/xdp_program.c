/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/xdp_program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>
#include <unistd.h>

#include "drivers/netdev.h"
#include "drivers/xdp_filter.h"

static_assert(UROCE_XDP_ADDRESSES == UROCE_MAX_GIDS * UROCE_MAX_TENANTS &&
		      UROCE_XDP_QUEUES == UROCE_PORT_MAX_SOCKETS,
	      "the maps hold all that a port has");

/* xdp_filter.bpf.c, compiled. */
extern const unsigned char uroce_xdp_filter[];
extern const unsigned long uroce_xdp_filter_size;

int
uroce_xdp_set_address(const struct uroce_xdp_program *program, const struct uroce_address *address,
		      bool is_ours)
{
	int map = bpf_object__find_map_fd_by_name(program->object, "addresses");
	uint32_t owner = address->interface != 0 ? UROCE_XDP_KERNEL : UROCE_XDP_ENGINE;
	struct uroce_xdp_address key = {.vlan = address->vlan};

	memcpy(key.gid, &address->gid, sizeof(key.gid));
	return is_ours ? -bpf_map_update_elem(map, &key, &owner, BPF_ANY)
		       : -bpf_map_delete_elem(map, &key);
}

static int
load(struct uroce_xdp_program *program, const struct uroce_port *port, bool jumbo)
{
	libbpf_print_fn_t printer = libbpf_set_print(NULL);
	int result;

	program->object = bpf_object__open_mem(uroce_xdp_filter, uroce_xdp_filter_size, NULL);
	if (program->object != NULL && jumbo)
		bpf_program__set_flags(bpf_object__next_program(program->object, NULL),
				       BPF_F_XDP_HAS_FRAGS);
	result = program->object != NULL ? bpf_object__load(program->object) : -errno;
	libbpf_set_print(printer);
	for (uint32_t i = 0; result == 0 && i < port->address_count; i++)
		result = -uroce_xdp_set_address(program, &port->addresses[i], true);
	return -result;
}

static int
create_link(const struct uroce_xdp_program *program, unsigned int interface)
{
	const struct bpf_link_create_opts options = {
		.sz = sizeof(options),
		.flags = program->generic ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE};

	return bpf_link_create(bpf_program__fd(bpf_object__next_program(program->object, NULL)),
			       (int)interface, BPF_XDP, &options);
}

int
uroce_xdp_attach(struct uroce_xdp_program *program, const struct uroce_port *port, bool jumbo)
{
	const char *name = port->netdev->name;
	int error;

	*program = (struct uroce_xdp_program){.link = -1};
	error = load(program, port, jumbo);
	if (error != 0)
		return uroce_fail(error,
				  "the kernel does not take the XDP program (%s): run as root, or "
				  "use af_packet:%s",
				  strerror(error), name);
	program->link = create_link(program, port->netdev->index);
	if (program->link < 0 && program->link != -EBUSY && program->link != -EEXIST) {
		program->generic = true;
		program->link = create_link(program, port->netdev->index);
	}
	error = program->link < 0 ? -program->link : 0;
	if (error == EBUSY || error == EEXIST)
		return uroce_fail(
			EBUSY,
			"%s has an XDP program already: stop what loaded it, or use af_packet:%s",
			name, name);
	return error == 0 ? 0
			  : uroce_fail(error,
				       "cannot attach an XDP program to %s (%s): use af_packet:%s",
				       name, strerror(error), name);
}

int
uroce_xdp_add_socket(const struct uroce_xdp_program *program, uint32_t queue, int socket)
{
	return -bpf_map_update_elem(bpf_object__find_map_fd_by_name(program->object, "sockets"),
				    &queue, &socket, BPF_ANY);
}

void
uroce_xdp_detach(struct uroce_xdp_program *program)
{
	if (program->link >= 0)
		close(program->link);
	bpf_object__close(program->object);
}
