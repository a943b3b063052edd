/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * af_xdp:INTERFACE[,zero-copy] has a socket on each of the interface's receive queues. Lcore N
 * reads every socket whose number is N modulo the number of lcores, and sends on the first of them.
 * DPDK's own driver is not used: it leaves its program attached when the process is killed, and can
 * block for a second in a burst.
 *
 * The kernel copies frames unless zero-copy is asked for. In that mode a queue's only receive
 * buffers are the socket's, so a process that stops reading also stops the host's traffic on that
 * queue.
 */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xdp/xsk.h>

#include "drivers/check.h"
#include "drivers/netdev.h"
#include "drivers/priority.h"
#include "drivers/vf.h"
#include "drivers/xdp_program.h"

/* A frame in several buffers, from Linux 6.6. */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

#define FRAME 4096
#define ONE_BUFFER_MTU 2048 /* the kernel takes headroom from a buffer */
#define RX_FRAMES 2048
#define TX_FRAMES 512
#define MEMORY ((size_t)(RX_FRAMES + TX_FRAMES) * FRAME)
#define BIND_ATTEMPTS 200
#define BIND_WAIT_US 10000
#define MOST_KICKS 8

struct xdp_socket {
	alignas(RTE_CACHE_LINE_SIZE) struct xsk_ring_cons rx;
	struct xsk_ring_prod fill;
	struct xsk_ring_prod tx;
	struct xsk_ring_cons done;
	uint8_t *frames;
	struct xsk_umem *umem;
	struct xsk_socket *xsk;
	uint32_t first_to_read; /* in an lcore's first socket: which of its sockets to read first */
	bool in_frame;		/* the last buffer read was not its frame's last */
	struct rte_mbuf *frame; /* that frame so far; NULL if it is being dropped */
	uint8_t priority;	/* the socket's, and that of every frame in `tx` */
	uint32_t spare_count;
	uint64_t spare[TX_FRAMES];
};

struct xdp {
	struct uroce_xdp_program program;
	bool jumbo;
	bool zero_copy;
	uint32_t count;
	struct xdp_socket sockets[];
};

static uint32_t
count_queues(const char *name)
{
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};

	uroce_netdev_ioctl(name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (char *)&channels});
	return RTE_MAX(channels.combined_count + channels.rx_count, 1U);
}

static int
check_tags_are_kept(const struct uroce_address *addresses, uint32_t count, const char *name)
{
	struct ethtool_value flags = {.cmd = ETHTOOL_GFLAGS};

	uroce_netdev_ioctl(name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (char *)&flags});
	for (uint32_t i = 0; i < count; i++)
		if (addresses[i].vlan != 0 && (flags.data & ETH_FLAG_RXVLAN))
			return uroce_fail(EINVAL,
					  "%s strips VLAN tags before XDP can see them; run: "
					  "ethtool -K %s rxvlan off",
					  name, name);
	return 0;
}

/* Returns 0, or an errno with no reason. */
static int
open_socket(struct xdp_socket *socket, const char *name, uint32_t queue, const struct xdp *xdp)
{
	const struct xsk_umem_config memory = {RX_FRAMES, TX_FRAMES, FRAME, 0, 0};
	const struct xsk_socket_config rings = {
		.rx_size = RX_FRAMES,
		.tx_size = TX_FRAMES,
		.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
		.bind_flags = XDP_USE_NEED_WAKEUP | (xdp->zero_copy ? XDP_ZEROCOPY : XDP_COPY) |
			      (xdp->jumbo ? XDP_USE_SG : 0)};
	uint32_t at = 0;
	int result;

	socket->frames =
		mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (socket->frames == MAP_FAILED)
		return errno;
	result = xsk_umem__create(&socket->umem, socket->frames, MEMORY, &socket->fill,
				  &socket->done, &memory);
	if (result == 0)
		result = xsk_socket__create(&socket->xsk, name, queue, socket->umem, &socket->rx,
					    &socket->tx, &rings);
	if (result != 0) {
		xsk_umem__delete(socket->umem);
		socket->umem = NULL;
		munmap(socket->frames, MEMORY);
		return -result;
	}
	xsk_ring_prod__reserve(&socket->fill, RX_FRAMES, &at);
	for (uint64_t i = 0; i < RX_FRAMES; i++)
		*xsk_ring_prod__fill_addr(&socket->fill, at++) = i * FRAME;
	xsk_ring_prod__submit(&socket->fill, RX_FRAMES);
	for (uint64_t i = 0; i < TX_FRAMES; i++)
		socket->spare[socket->spare_count++] = (RX_FRAMES + i) * FRAME;
	return 0;
}

static int
add_socket(struct uroce_port *port, struct xdp *xdp)
{
	struct xdp_socket *socket = &xdp->sockets[xdp->count];
	const char *name = port->netdev->name;
	int attempts = 0, error;

	/* When a process ends, the kernel takes a moment to free its queue. */
	while ((error = open_socket(socket, name, xdp->count, xdp)) == EBUSY &&
	       ++attempts < BIND_ATTEMPTS)
		usleep(BIND_WAIT_US);
	if (error == 0) {
		port->wake_fds[port->wake_count++] = xsk_socket__fd(socket->xsk);
		error = uroce_xdp_add_socket(&xdp->program, xdp->count++,
					     xsk_socket__fd(socket->xsk));
	}
	if (error == 0)
		return 0;
	if (xdp->zero_copy && (error == EOPNOTSUPP || error == EINVAL))
		return uroce_fail(EOPNOTSUPP, "%s's driver has no zero-copy mode: use af_xdp:%s",
				  name, name);
	return uroce_fail(error,
			  "cannot open an XDP socket on queue %u of %s (%s): raise 'ulimit -l' to "
			  "%zu MiB a queue, or use af_packet:%s",
			  xdp->count, name, strerror(error), MEMORY >> 20, name);
}

static void
detach(struct uroce_port *port, struct xdp *xdp)
{
	uroce_xdp_detach(&xdp->program);
	for (struct xdp_socket *socket = xdp->sockets; socket < xdp->sockets + xdp->count;
	     socket++) {
		xsk_socket__delete(socket->xsk);
		xsk_umem__delete(socket->umem);
		munmap(socket->frames, MEMORY);
		rte_pktmbuf_free(socket->frame);
	}
	port->wake_count = 0;
}

static int
attach(struct uroce_port *port, struct xdp *xdp, uint32_t queues, bool jumbo, bool zero_copy)
{
	int error;

	memset(xdp, 0, sizeof(*xdp) + queues * sizeof(*xdp->sockets));
	xdp->jumbo = jumbo;
	xdp->zero_copy = zero_copy;
	port->max_mtu = jumbo ? UROCE_MAX_MTU : ONE_BUFFER_MTU;
	error = uroce_xdp_attach(&xdp->program, port, jumbo);
	while (error == 0 && xdp->count < queues)
		error = add_socket(port, xdp);
	if (error != 0)
		detach(port, xdp);
	else if (xdp->program.generic)
		uroce_port_add_notice(
			port,
			"%s's driver does not run XDP, or not at this MTU, so the kernel's "
			"generic mode does. That turns GRO off for all of the interface's "
			"traffic; af_packet:%s does not",
			port->netdev->name, port->netdev->name);
	return error;
}

static void
xdp_close(struct uroce_port *port)
{
	detach(port, port->state);
	free(port->state);
}

static int
xdp_open(struct uroce_port *port, const char *text, const struct uroce_engine_conf *conf)
{
	bool zero_copy;
	const struct uroce_device_name interface = uroce_xdp_interface(text, &zero_copy);
	const char *name = interface.text;
	uint32_t queues = count_queues(name);
	size_t size = sizeof(struct xdp) + queues * sizeof(struct xdp_socket);
	struct xdp *xdp;
	int error;

	if ((error = uroce_netdev_open(port, name)) != 0 ||
	    (error = check_tags_are_kept(port->addresses, port->address_count, name)) != 0)
		return error;
	if (queues > UROCE_PORT_MAX_SOCKETS)
		return uroce_fail(EINVAL,
				  "%s has more than %d queues; run: ethtool -L %s combined 8", name,
				  UROCE_PORT_MAX_SOCKETS, name);
	port->state = xdp = aligned_alloc(alignof(struct xdp), size);
	if (xdp == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	port->queues = RTE_MIN(queues, port->max_queues);
	/* Multi-buffer mode is tried only if the MTU needs it, because some drivers lack it. */
	if (uroce_path_mtu(uroce_netdev_read_link(port).mtu) > ONE_BUFFER_MTU) {
		if (attach(port, xdp, queues, true, zero_copy) == 0)
			return 0;
		uroce_port_add_notice(
			port,
			"%s, AF_XDP carries a path MTU of %d at most, and "
			"peers that ask for more are rejected: give them a link MTU of "
			"4000, or use af_packet:%s",
			zero_copy ? "in this NIC's zero-copy mode" : "before Linux 6.6",
			ONE_BUFFER_MTU, name);
	}
	error = attach(port, xdp, queues, false, zero_copy);
	if (error != 0)
		free(xdp);
	return error;
}

static bool
has_unsent(struct xdp_socket *socket)
{
	return xsk_prod_nb_free(&socket->tx, TX_FRAMES) != TX_FRAMES;
}

/*
 * Makes the kernel send. In copy mode frames move only during a system call. Each call sends a few,
 * and none once the socket's send buffer or the driver's queue is full.
 */
static void
kick(struct xdp_socket *socket)
{
	for (int kicks = 0;
	     kicks < MOST_KICKS && has_unsent(socket) && xsk_ring_prod__needs_wakeup(&socket->tx);
	     kicks++)
		if (send(xsk_socket__fd(socket->xsk), NULL, 0, MSG_DONTWAIT) == 0 ||
		    (errno != EAGAIN && errno != EBUSY))
			break;
}

static bool
xdp_has_unsent(struct uroce_port *port, uint16_t queue)
{
	return has_unsent(&((struct xdp *)port->state)->sockets[queue]);
}

static void
xdp_flush(struct uroce_port *port, uint16_t queue)
{
	kick(&((struct xdp *)port->state)->sockets[queue]);
}

/*
 * Adds a buffer to the frame being received. Returns the frame once it is whole, unless it did not
 * fit.
 */
static struct rte_mbuf *
take_buffer(struct uroce_port *port, struct xdp_socket *socket, const struct xdp_desc *buffer)
{
	struct rte_mbuf *frame = socket->in_frame ? socket->frame : rte_pktmbuf_alloc(port->pool);
	char *to = frame != NULL ? rte_pktmbuf_append(frame, buffer->len) : NULL;

	if (to != NULL) {
		memcpy(to, socket->frames + buffer->addr, buffer->len);
	} else {
		rte_pktmbuf_free(frame);
		frame = NULL;
	}
	socket->in_frame = buffer->options & XDP_PKT_CONTD;
	socket->frame = socket->in_frame ? frame : NULL;
	if (!socket->in_frame && frame == NULL)
		port->rx_discards++;
	return socket->in_frame ? NULL : frame;
}

static uint16_t
read_socket(struct uroce_port *port, struct xdp_socket *socket, struct rte_mbuf **mbufs,
	    uint16_t room)
{
	uint32_t rx_at = 0, fill_at = 0;
	uint32_t arrived = xsk_ring_cons__peek(&socket->rx, room, &rx_at);
	uint16_t count = 0;

	if (arrived == 0) {
		/* recv() wakes the driver too, but only from Linux 5.11. */
		if (xsk_ring_prod__needs_wakeup(&socket->fill))
			poll(&(struct pollfd){xsk_socket__fd(socket->xsk), POLLIN, 0}, 1, 0);
		return 0;
	}
	/*
	 * The kernel may publish a frame just before it frees that frame's entry in the fill ring.
	 */
	while (xsk_ring_prod__reserve(&socket->fill, arrived, &fill_at) != arrived)
		rte_pause();
	for (uint32_t i = 0; i < arrived; i++) {
		const struct xdp_desc *buffer = xsk_ring_cons__rx_desc(&socket->rx, rx_at++);

		mbufs[count] = take_buffer(port, socket, buffer);
		count += mbufs[count] != NULL;
		*xsk_ring_prod__fill_addr(&socket->fill, fill_at++) = buffer->addr / FRAME * FRAME;
	}
	xsk_ring_cons__release(&socket->rx, arrived);
	xsk_ring_prod__submit(&socket->fill, arrived);
	return count;
}

static uint16_t
xdp_receive(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t room)
{
	struct xdp *xdp = port->state;
	uint32_t own = (xdp->count - 1 - queue) / port->queues + 1;
	uint32_t first_to_read = xdp->sockets[queue].first_to_read =
		(xdp->sockets[queue].first_to_read + 1) % own;
	uint16_t count = 0;

	kick(&xdp->sockets[queue]);
	for (uint32_t i = 0; i < own && count < room; i++)
		count += read_socket(
			port, &xdp->sockets[queue + (first_to_read + i) % own * port->queues],
			mbufs + count, room - count);
	return count;
}

static double
xdp_rx_fill(struct uroce_port *port, uint16_t queue)
{
	const struct xdp *xdp = port->state;
	uint32_t most = 0;

	for (uint32_t i = queue; i < xdp->count; i += port->queues) {
		const struct xsk_ring_cons *rx = &xdp->sockets[i].rx;

		most = RTE_MAX(most,
			       __atomic_load_n(rx->producer, __ATOMIC_RELAXED) - rx->cached_cons);
	}
	return (double)most / RX_FRAMES;
}

/* False if the ring is full. */
static bool
queue_frame(struct xdp_socket *socket, const struct rte_mbuf *mbuf, bool jumbo)
{
	uint32_t buffers = jumbo && mbuf->data_len > FRAME ? 2 : 1, at = 0;

	if (socket->spare_count < buffers || xsk_ring_prod__reserve(&socket->tx, buffers, &at) == 0)
		return false;
	for (uint32_t i = 0; i < buffers; i++) {
		struct xdp_desc *buffer = xsk_ring_prod__tx_desc(&socket->tx, at + i);

		*buffer = (struct xdp_desc){socket->spare[--socket->spare_count],
					    RTE_MIN(mbuf->data_len - i * FRAME, (uint32_t)FRAME),
					    i + 1 < buffers ? XDP_PKT_CONTD : 0};
		memcpy(socket->frames + buffer->addr,
		       rte_pktmbuf_mtod_offset(mbuf, void *, i *FRAME), buffer->len);
	}
	xsk_ring_prod__submit(&socket->tx, buffers);
	return true;
}

/*
 * The kernel reads the socket's priority as it sends, so that changes only when the ring is empty.
 * False if the frames of the last priority cannot all leave yet.
 */
static bool
take_priority(struct xdp_socket *socket, uint8_t priority)
{
	if (likely(priority == socket->priority))
		return true;
	kick(socket);
	if (has_unsent(socket))
		return false;
	uroce_socket_set_priority(xsk_socket__fd(socket->xsk), priority);
	socket->priority = priority;
	return true;
}

static uint16_t
xdp_transmit(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	struct xdp *xdp = port->state;
	struct xdp_socket *socket = &xdp->sockets[queue];
	uint16_t sent = 0;
	uint32_t at = 0, done = xsk_ring_cons__peek(&socket->done, TX_FRAMES, &at);

	for (uint32_t i = 0; i < done; i++)
		socket->spare[socket->spare_count++] =
			*xsk_ring_cons__comp_addr(&socket->done, at++);
	xsk_ring_cons__release(&socket->done, done);
	/* In zero-copy mode the kernel leaves the tag as it is. */
	while (sent < count &&
	       (xdp->zero_copy || take_priority(socket, uroce_frame_priority(port, mbufs[sent]))) &&
	       queue_frame(socket, mbufs[sent], xdp->jumbo))
		sent++;
	rte_pktmbuf_free_bulk(mbufs, sent);
	kick(socket);
	return sent;
}

/* The kernel counts a frame that finds the fill ring empty as dropped. */
static void
xdp_count(struct uroce_port *port, struct uroce_port_counters *counters)
{
	const struct xdp *xdp = port->state;

	counters->rx_out_of_buffer = counters->rx_errors = 0;
	for (uint32_t i = 0; i < xdp->count; i++) {
		struct xdp_statistics stats = {0};

		getsockopt(xsk_socket__fd(xdp->sockets[i].xsk), SOL_XDP, XDP_STATISTICS, &stats,
			   &(socklen_t){sizeof(stats)});
		counters->rx_out_of_buffer += stats.rx_dropped + stats.rx_ring_full;
		counters->rx_errors += stats.rx_invalid_descs;
	}
}

static int
xdp_filter_address(struct uroce_port *port, const struct uroce_address *address, bool is_ours)
{
	const struct xdp *xdp = port->state;
	int error = uroce_xdp_set_address(&xdp->program, address, is_ours);

	return error == 0
		       ? 0
		       : uroce_fail(error, "the XDP program does not take it: %s", strerror(error));
}

static int
xdp_filter_vf(struct uroce_port *port, const struct uroce_vf_addresses *vf, bool is_ours)
{
	int error = is_ours ? check_tags_are_kept(vf->addresses, vf->count, port->netdev->name) : 0;

	for (uint32_t i = 0; i < vf->count && (error == 0 || !is_ours); i++)
		error = xdp_filter_address(port, &vf->addresses[i], is_ours);
	return error;
}

const struct uroce_driver uroce_driver_af_xdp = {
	.kind = "af_xdp",
	.open = xdp_open,
	.close = xdp_close,
	.read_link = uroce_netdev_read_link,
	.check = uroce_check_af_xdp,
	.rx_fill = xdp_rx_fill,
	.wakes_lcore = true,
	.can_follow_kernel = true,
	.filter_address = xdp_filter_address,
	.filter_vf = xdp_filter_vf,
	.receive = xdp_receive,
	.transmit = xdp_transmit,
	.has_unsent = xdp_has_unsent,
	.flush = xdp_flush,
	.count = xdp_count,
};
