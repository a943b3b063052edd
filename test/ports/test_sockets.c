/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * AF_XDP and AF_PACKET on a veth pair, in a network namespace of the test's own. veth is never
 * slow and has no zero-copy mode, so calls to the kernel are wrapped to act as a NIC's driver does.
 */
#include <bpf/bpf.h>
#include <criterion/criterion.h>
#include <linux/if_link.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>
#include <xdp/xsk.h>

#include "drivers/port.h"
#include "wire/headers.h"

#define NO_TAG (-1)

static struct {
	unsigned int full_for; /* calls of send() that move nothing */
	bool has_no_xdp;       /* so only the generic mode attaches */
	bool attaching_resets; /* the link is then down until the port first waits for it */
	uint16_t bind_flags;   /* of the last XDP socket */
	struct xsk_ring_prod *fill, *tx;
	int xdp_socket;
	unsigned int polls;  /* of that socket */
	char priorities[64]; /* the socket's, a digit for each frame sent */
} kernel;

static void
shell(const char *command)
{
	cr_assert_eq(system(command), 0, "%s", command);
}

static void
note_sent(int socket, unsigned int frames)
{
	size_t len = strlen(kernel.priorities);
	int priority = 0;

	getsockopt(socket, SOL_SOCKET, SO_PRIORITY, &priority, &(socklen_t){sizeof(priority)});
	memset(kernel.priorities + len, '0' + priority,
	       RTE_MIN(frames, sizeof(kernel.priorities) - 1 - len));
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(type, name, ...) \
	__typeof__(name) __real_##name, __wrap_##name; \
	type __wrap_##name(__VA_ARGS__)

WRAP(ssize_t, send, int socket, const void *data, size_t len, int flags)
{
	uint32_t before = *kernel.tx->consumer;
	ssize_t result;

	if (kernel.full_for != 0) {
		kernel.full_for--;
		errno = EAGAIN;
		return -1;
	}
	result = __real_send(socket, data, len, flags);
	note_sent(socket, *kernel.tx->consumer - before);
	return result;
}

WRAP(int, sendmmsg, int socket, struct mmsghdr *messages, unsigned int count, int flags)
{
	note_sent(socket, count);
	return __real_sendmmsg(socket, messages, count, flags);
}

/* Not by its type, which glibc marks as if the descriptors were only written. */
int __real_poll(struct pollfd *fds, nfds_t count, int timeout);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout);

int
__wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (count == 1 && fds->fd == kernel.xdp_socket)
		kernel.polls++;
	return __real_poll(fds, count, timeout);
}

WRAP(int, usleep, useconds_t us)
{
	if (kernel.attaching_resets) {
		kernel.attaching_resets = false;
		shell("ip link set peer up");
	}
	return __real_usleep(us);
}

WRAP(int, bpf_link_create, int program, int target, enum bpf_attach_type type,
     const struct bpf_link_create_opts *options)
{
	if (kernel.has_no_xdp && (options->flags & XDP_FLAGS_DRV_MODE))
		return -EOPNOTSUPP;
	if (kernel.attaching_resets)
		shell("ip link set peer down; while ip link show wire | grep -q 'state UP'; do :; "
		      "done");
	return __real_bpf_link_create(program, target, type, options);
}

WRAP(int, xsk_umem__create, struct xsk_umem **umem, void *area, __u64 size,
     struct xsk_ring_prod *fill, struct xsk_ring_cons *done, const struct xsk_umem_config *config)
{
	kernel.fill = fill;
	return __real_xsk_umem__create(umem, area, size, fill, done, config);
}

WRAP(int, xsk_socket__create, struct xsk_socket **xsk, const char *name, __u32 queue,
     struct xsk_umem *umem, struct xsk_ring_cons *rx, struct xsk_ring_prod *tx,
     const struct xsk_socket_config *config)
{
	int result = __real_xsk_socket__create(xsk, name, queue, umem, rx, tx, config);

	kernel.bind_flags = config->bind_flags;
	kernel.tx = tx;
	kernel.xdp_socket = result == 0 ? xsk_socket__fd(*xsk) : -1;
	return result;
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

TestSuite(sockets, .timeout = 120);

/* The threads and processes that this thread starts are in its namespace too. */
static void
make_wire(void)
{
	if (unshare(CLONE_NEWNET) != 0)
		cr_skip_test("only root can make a network namespace and load an XDP program");
	if (close(socket(AF_XDP, SOCK_RAW, 0)) != 0)
		cr_skip_test("this kernel gives no AF_XDP socket");
	shell("ip link add wire numrxqueues 1 numtxqueues 1 type veth"
	      " peer name peer numrxqueues 1 numtxqueues 1 &&"
	      "ip address add 192.0.2.1/24 dev wire && ip link set peer up && ip link set wire up");
	cr_assert_eq(uroce_eal_init(NULL), 0, "%s", uroce_last_error());
}

static struct uroce_port *
open_port(struct uroce_engine_conf conf)
{
	struct uroce_port *port;

	conf.addresses = "192.0.2.1/24";
	port = uroce_port_open(&conf, 1, 64);
	cr_assert_not_null(port, "%s", uroce_last_error());
	cr_assert(uroce_port_is_up(port), "%s", port->notice);
	return port;
}

static struct rte_mbuf *
make_frame(struct uroce_port *port, int priority)
{
	uint8_t frame[64] = {2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1};

	uroce_put16(frame + 12, priority != NO_TAG ? UROCE_ETHERTYPE_VLAN : UROCE_ETHERTYPE_ROCEV1);
	if (priority != NO_TAG)
		uroce_put16(frame + 14, priority << UROCE_VLAN_PRIORITY_SHIFT | 7);
	return uroce_port_copy_in(port, frame, sizeof(frame));
}

static void
send_one(struct uroce_port *port, int priority)
{
	struct rte_mbuf *mbuf = make_frame(port, priority);

	cr_assert_eq(uroce_port_transmit(port, 0, &mbuf, 1), 1);
}

Test(sockets, frames_that_a_full_link_left_in_the_ring_are_reported_until_they_leave)
{
	struct uroce_port *port;

	make_wire();
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire"});
	cr_assert_not(uroce_port_has_unsent(port, 0));
	kernel.full_for = UINT_MAX;
	send_one(port, NO_TAG);
	uroce_port_flush(port, 0);
	cr_assert(uroce_port_has_unsent(port, 0) && !uroce_port_has_unsent(port, 1));
	cr_assert_str_empty(kernel.priorities);
	kernel.full_for = 0;
	uroce_port_flush(port, 0);
	cr_assert_not(uroce_port_has_unsent(port, 0));
	cr_assert_str_eq(kernel.priorities, "0");

	/* Closing waits for the link too. */
	kernel.full_for = 30;
	send_one(port, NO_TAG);
	cr_assert(uroce_port_has_unsent(port, 0));
	uroce_port_close(port);
	cr_assert_str_eq(kernel.priorities, "00");
}

Test(sockets, a_socket_has_the_priority_of_each_frame_that_it_sends)
{
	static const char *const ports[] = {"af_packet:wire", "af_xdp:wire"};
	static const int tags[] = {NO_TAG, 3, 6, 6, 0, NO_TAG};

	make_wire();
	for (size_t i = 0; i < RTE_DIM(ports); i++) {
		struct uroce_port *port =
			open_port((struct uroce_engine_conf){.port = ports[i], .priority = 3});
		struct rte_mbuf *mbufs[RTE_DIM(tags)];

		memset(kernel.priorities, 0, sizeof(kernel.priorities));
		for (size_t n = 0; n < RTE_DIM(tags); n++)
			mbufs[n] = make_frame(port, tags[n]);
		cr_assert_eq(uroce_port_transmit(port, 0, mbufs, RTE_DIM(tags)), RTE_DIM(tags));
		cr_assert_str_eq(kernel.priorities, "336603", "%s sent at %s", ports[i],
				 kernel.priorities);
		uroce_port_close(port);
	}
}

Test(sockets, a_frame_that_waits_in_the_ring_keeps_its_priority)
{
	struct uroce_port *port;
	struct rte_mbuf *next;

	make_wire();
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire"});
	kernel.full_for = UINT_MAX;
	send_one(port, 3);
	next = make_frame(port, 6);
	cr_assert_eq(uroce_port_transmit(port, 0, &next, 1), 0);
	kernel.full_for = 0;
	cr_assert_eq(uroce_port_transmit(port, 0, &next, 1), 1);
	cr_assert_str_eq(kernel.priorities, "36");
	uroce_port_close(port);
}

Test(sockets, zero_copy_is_used_only_when_asked_for)
{
	struct uroce_port *port;

	make_wire();
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire"});
	cr_assert_eq(kernel.bind_flags & (XDP_COPY | XDP_ZEROCOPY), XDP_COPY);
	cr_assert_str_empty(port->notice);
	uroce_port_close(port);

	cr_assert_null(uroce_port_open(&(struct uroce_engine_conf){.port = "af_xdp:wire,zero-copy"},
				       1, 64));
	cr_assert_eq(kernel.bind_flags & (XDP_COPY | XDP_ZEROCOPY), XDP_ZEROCOPY);
	cr_assert_str_eq(uroce_last_error(),
			 "wire's driver has no zero-copy mode: use af_xdp:wire");
}

Test(sockets, a_driver_that_waits_for_buffers_is_woken_by_poll)
{
	struct uroce_port *port;
	struct rte_mbuf *mbuf;

	make_wire();
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire"});
	*kernel.fill->flags |= XDP_RING_NEED_WAKEUP;
	cr_assert_eq(uroce_port_receive(port, 0, &mbuf, 1), 0);
	cr_assert_eq(kernel.polls, 1);
	uroce_port_close(port);
}

Test(sockets, generic_mode_and_the_fixed_queues_get_a_note)
{
	struct uroce_port *port;

	make_wire();
	kernel.has_no_xdp = true;
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire", .pfc = true});
	cr_assert_not_null(strstr(port->notice, "generic mode does. That turns GRO off"));
	cr_assert_not_null(strstr(port->notice, "AF_XDP sends on fixed queues"));
	uroce_port_close(port);
}

Test(sockets, the_start_waits_for_a_link_that_attaching_has_reset)
{
	struct uroce_port *port;

	make_wire();
	kernel.attaching_resets = true;
	port = open_port((struct uroce_engine_conf){.port = "af_xdp:wire"});
	cr_assert_eq(port->link_mbps, 10000);
	uroce_port_close(port);
}
