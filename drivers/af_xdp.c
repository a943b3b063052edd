/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * af_xdp:INTERFACE, a socket on each of its receive queues. Lcore N reads every one whose number is
 * N modulo the lcores, and sends on its first. DPDK's own driver leaves its program attached when
 * the process is killed, and can block for a second in a burst.
 */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xdp/xsk.h>

#include "drivers/checkup.h"
#include "drivers/netdev.h"
#include "drivers/xdp_program.h"

#define FRAME 4096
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
	uint32_t turn; /* in an lcore's first: which of its sockets to read first */
	uint32_t spare_count;
	uint64_t spare[TX_FRAMES];
};

struct xdp {
	struct uroce_xdp_program program;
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
check_tags_are_kept(const struct uroce_port *port, const char *name)
{
	struct ethtool_value flags = {.cmd = ETHTOOL_GFLAGS};

	uroce_netdev_ioctl(name, SIOCETHTOOL, &(struct ifreq){.ifr_data = (char *)&flags});
	for (uint32_t i = 0; i < port->address_count; i++)
		if (port->addresses[i].vlan != 0 && (flags.data & ETH_FLAG_RXVLAN))
			return uroce_fail(EINVAL,
					  "%s strips VLAN tags before XDP can see them; run: "
					  "ethtool -K %s rxvlan off",
					  name, name);
	return 0;
}

/* Returns 0, or an errno with no reason. */
static int
open_socket(struct xdp_socket *socket, const char *name, uint32_t queue, bool generic)
{
	const struct xsk_umem_config memory = {RX_FRAMES, TX_FRAMES, FRAME, 0, 0};
	const struct xsk_socket_config rings = {.rx_size = RX_FRAMES,
						.tx_size = TX_FRAMES,
						.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
						.bind_flags = XDP_USE_NEED_WAKEUP |
							      (generic ? XDP_COPY : 0)};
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

	/* The kernel frees the queue of a process that has ended a moment later. */
	while ((error = open_socket(socket, name, xdp->count, xdp->program.generic)) == EBUSY &&
	       ++attempts < BIND_ATTEMPTS)
		usleep(BIND_WAIT_US);
	if (error == 0) {
		port->wake_fds[port->wake_count++] = xsk_socket__fd(socket->xsk);
		error = uroce_xdp_add_socket(&xdp->program, xdp->count++,
					     xsk_socket__fd(socket->xsk));
	}
	if (error == 0)
		return 0;
	return uroce_fail(error,
			  "cannot open an XDP socket on queue %u of %s (%s): raise 'ulimit -l' to "
			  "%zu MiB a queue, or use af_packet:%s",
			  xdp->count, name, strerror(error), MEMORY >> 20, name);
}

static void
xdp_close(struct uroce_port *port)
{
	struct xdp *xdp = port->state;

	uroce_xdp_detach(&xdp->program);
	for (struct xdp_socket *socket = xdp->sockets; socket < xdp->sockets + xdp->count;
	     socket++) {
		xsk_socket__delete(socket->xsk);
		xsk_umem__delete(socket->umem);
		munmap(socket->frames, MEMORY);
	}
	free(xdp);
}

static int
xdp_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	uint32_t queues = count_queues(name);
	size_t size = sizeof(struct xdp) + queues * sizeof(struct xdp_socket);
	struct xdp *xdp;
	int error;

	if ((error = uroce_netdev_open(port, name)) != 0 ||
	    (error = check_tags_are_kept(port, name)) != 0)
		return error;
	if (queues > UROCE_PORT_MAX_SOCKETS)
		return uroce_fail(EINVAL,
				  "%s has more than %d queues; run: ethtool -L %s combined 8", name,
				  UROCE_PORT_MAX_SOCKETS, name);
	port->state = xdp = aligned_alloc(alignof(struct xdp), size);
	if (xdp == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	memset(xdp, 0, size);
	port->queues = RTE_MIN(queues, port->max_queues);
	port->max_mtu = UROCE_XDP_MAX_MTU;
	error = uroce_xdp_attach(&xdp->program, port);
	while (error == 0 && xdp->count < queues)
		error = add_socket(port, xdp);
	if (error != 0)
		xdp_close(port);
	return error;
}

/* Where the kernel copies, a call sends only a few frames. */
static void
kick(struct xdp_socket *socket)
{
	for (int kicks = 0;
	     kicks < MOST_KICKS && xsk_prod_nb_free(&socket->tx, TX_FRAMES) != TX_FRAMES &&
	     xsk_ring_prod__needs_wakeup(&socket->tx);
	     kicks++)
		if (send(xsk_socket__fd(socket->xsk), NULL, 0, MSG_DONTWAIT) == 0 ||
		    (errno != EAGAIN && errno != EBUSY))
			break;
}

static uint16_t
read_socket(struct uroce_port *port, struct xdp_socket *socket, struct rte_mbuf **mbufs,
	    uint16_t room)
{
	uint32_t rx_at = 0, fill_at = 0;
	uint32_t arrived = xsk_ring_cons__peek(&socket->rx, room, &rx_at);
	uint16_t count = 0;

	if (arrived == 0) {
		if (xsk_ring_prod__needs_wakeup(&socket->fill))
			recv(xsk_socket__fd(socket->xsk), NULL, 0, MSG_DONTWAIT);
		return 0;
	}
	/* The kernel may show a frame a moment before it shows the room that the frame has left. */
	while (xsk_ring_prod__reserve(&socket->fill, arrived, &fill_at) != arrived)
		rte_pause();
	for (uint32_t i = 0; i < arrived; i++) {
		const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&socket->rx, rx_at++);

		mbufs[count] = uroce_port_copy_in(port, socket->frames + frame->addr, frame->len);
		count += mbufs[count] != NULL;
		*xsk_ring_prod__fill_addr(&socket->fill, fill_at++) = frame->addr / FRAME * FRAME;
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
	uint32_t turn = xdp->sockets[queue].turn = (xdp->sockets[queue].turn + 1) % own;
	uint16_t count = 0;

	kick(&xdp->sockets[queue]);
	for (uint32_t i = 0; i < own && count < room; i++)
		count += read_socket(port, &xdp->sockets[queue + (turn + i) % own * port->queues],
				     mbufs + count, room - count);
	return count;
}

static uint16_t
xdp_transmit(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	struct xdp_socket *socket = &((struct xdp *)port->state)->sockets[queue];
	uint32_t at = 0, done = xsk_ring_cons__peek(&socket->done, TX_FRAMES, &at);

	for (uint32_t i = 0; i < done; i++)
		socket->spare[socket->spare_count++] =
			*xsk_ring_cons__comp_addr(&socket->done, at++);
	xsk_ring_cons__release(&socket->done, done);
	count = xsk_ring_prod__reserve(&socket->tx, RTE_MIN(count, socket->spare_count), &at);
	for (uint16_t i = 0; i < count; i++) {
		struct xdp_desc *frame = xsk_ring_prod__tx_desc(&socket->tx, at++);

		*frame = (struct xdp_desc){socket->spare[--socket->spare_count],
					   RTE_MIN(mbufs[i]->data_len, FRAME), 0};
		memcpy(socket->frames + frame->addr, rte_pktmbuf_mtod(mbufs[i], void *),
		       frame->len);
	}
	xsk_ring_prod__submit(&socket->tx, count);
	rte_pktmbuf_free_bulk(mbufs, count);
	kick(socket);
	return count;
}

const struct uroce_driver uroce_driver_af_xdp = {
	.kind = "af_xdp",
	.open = xdp_open,
	.close = xdp_close,
	.read_link = uroce_netdev_read_link,
	.check = uroce_check_af_xdp,
	.receive = xdp_receive,
	.transmit = xdp_transmit,
};
