/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * af_packet:INTERFACE, a packet socket for each lcore. DPDK's own driver takes no filter, can block
 * for good in a burst, and has no descriptor to sleep on.
 */
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <pcap/pcap.h>
#include <sys/mman.h>
#include <unistd.h>

#include "drivers/check.h"
#include "drivers/netdev.h"
#include "drivers/priority.h"

/* A slot holds the kernel's header and UROCE_PORT_BUFFER; a block is whole pages of any size. */
#define SLOT 4608
#define BLOCK (256 * 1024)
#define BLOCKS 40
#define SLOTS_IN_BLOCK (BLOCK / SLOT)
enum {
	SLOTS = BLOCKS * SLOTS_IN_BLOCK
};
#define MOST_AT_ONCE 128
#define ROCE_AND_PFC "udp dst port 4791 or ether proto 0x8915 or ether proto 0x8808"

struct queue {
	alignas(RTE_CACHE_LINE_SIZE) int socket;
	uint8_t priority; /* the socket's */
	uint32_t next_slot;
	uint8_t *ring;
};

/* The kernel has taken any VLAN tag off by the time that it runs this. */
static int
attach_filter(int socket, bool answers_for_itself)
{
	pcap_t *compiler = pcap_open_dead(DLT_EN10MB, UINT16_MAX);
	struct bpf_program program;
	int result = -1;

	if (compiler != NULL &&
	    pcap_compile(compiler, &program,
			 answers_for_itself ? ROCE_AND_PFC " or arp or icmp or icmp6"
					    : ROCE_AND_PFC,
			 1, PCAP_NETMASK_UNKNOWN) == 0) {
		struct sock_fprog filter = {program.bf_len, (struct sock_filter *)program.bf_insns};

		result = setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
		pcap_freecode(&program);
	}
	if (compiler != NULL)
		pcap_close(compiler);
	return result;
}

static int
set_option(int socket, int name, int value)
{
	return setsockopt(socket, SOL_PACKET, name, &value, sizeof(value));
}

/*
 * Joins a fanout group, which spreads flows over its sockets. The kernel chooses the first one's
 * group.
 */
static int
join_group(int socket, int *group)
{
	if (set_option(socket, PACKET_FANOUT, *group) != 0)
		return -1;
	if (getsockopt(socket, SOL_PACKET, PACKET_FANOUT, group, &(socklen_t){sizeof(*group)}) != 0)
		return -1;
	*group = (*group & UINT16_MAX) | PACKET_FANOUT_HASH << 16;
	return 0;
}

static bool
has_address_of_its_own(const struct uroce_port *port)
{
	for (uint32_t i = 0; i < port->address_count; i++)
		if (port->addresses[i].interface == 0)
			return true;
	return false;
}

static bool
open_queue(struct uroce_port *port, struct queue *queue, int *group)
{
	const struct sockaddr_ll link = {.sll_family = AF_PACKET,
					 .sll_protocol = htobe16(ETH_P_ALL),
					 .sll_ifindex = (int)port->netdev->index};
	const struct tpacket_req ring = {BLOCK, BLOCKS, SLOT, SLOTS};
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*queue = (struct queue){.socket = fd, .priority = port->priority, .ring = MAP_FAILED};
	port->wake_fds[port->wake_count++] = fd;
	return fd >= 0 &&
	       (port->for_switch || attach_filter(fd, has_address_of_its_own(port)) == 0) &&
	       set_option(fd, PACKET_VERSION, TPACKET_V2) == 0 &&
	       set_option(fd, PACKET_IGNORE_OUTGOING, 1) == 0 &&
	       setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof(ring)) == 0 &&
	       (queue->ring = mmap(NULL, BLOCK * BLOCKS, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				   0)) != MAP_FAILED &&
	       bind(fd, (const struct sockaddr *)&link, sizeof(link)) == 0 &&
	       (port->max_queues == 1 || join_group(fd, group) == 0);
}

static void
packet_close(struct uroce_port *port)
{
	struct queue *queues = port->state;

	for (uint16_t i = 0; i < port->queues; i++) {
		if (queues[i].ring != MAP_FAILED)
			munmap(queues[i].ring, BLOCK * BLOCKS);
		close(queues[i].socket);
	}
	free(queues);
}

static int
packet_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	int group = (PACKET_FANOUT_HASH | PACKET_FANOUT_FLAG_UNIQUEID) << 16;
	int error = uroce_netdev_open(port, name);
	struct queue *queues;

	if (error != 0)
		return error;
	port->state = queues =
		aligned_alloc(alignof(struct queue), port->max_queues * sizeof(*queues));
	if (queues == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	while (error == 0 && port->queues < port->max_queues)
		error = open_queue(port, &queues[port->queues++], &group) ? 0 : errno;
	if (error != 0) {
		packet_close(port);
		return uroce_fail(error, "cannot open a packet socket on %s: %s", name,
				  strerror(error));
	}
	for (uint16_t i = 0; error == 0 && i < port->queues; i++)
		error = uroce_socket_set_priority(queues[i].socket, port->priority);
	if (error != 0)
		uroce_port_add_notice(
			port,
			"the kernel refuses priority %u to the sockets (%s), so a NIC with "
			"DCB on will not use it: give uroce CAP_NET_ADMIN",
			port->priority, strerror(error));
	return 0;
}

static struct rte_mbuf *
take(struct uroce_port *port, const struct tpacket2_hdr *slot)
{
	const struct sockaddr_ll *link =
		(const void *)((const uint8_t *)slot + TPACKET_ALIGN(sizeof(*slot)));
	struct rte_mbuf *mbuf;

	/* In a fanout group, PACKET_IGNORE_OUTGOING has no effect. */
	if (link->sll_pkttype == PACKET_OUTGOING)
		return NULL;
	mbuf = uroce_port_copy_in(port, (const uint8_t *)slot + slot->tp_mac, slot->tp_snaplen);
	if (mbuf == NULL)
		port->rx_discards++;

	if (mbuf != NULL && (slot->tp_status & TP_STATUS_VLAN_VALID)) {
		mbuf->vlan_tci = slot->tp_vlan_tci;
		rte_vlan_insert(&mbuf);
	}
	return mbuf;
}

/* The slot that is `ahead` places after the next one to be read; NULL if it holds no frame. */
static struct tpacket2_hdr *
filled_slot(const struct queue *queue, uint32_t ahead)
{
	uint32_t number = (queue->next_slot + ahead) % SLOTS;
	struct tpacket2_hdr *slot = (void *)(queue->ring + number / SLOTS_IN_BLOCK * BLOCK +
					     number % SLOTS_IN_BLOCK * SLOT);

	return __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER ? slot : NULL;
}

static double
packet_rx_fill(struct uroce_port *port, uint16_t index)
{
	uint32_t waiting = 0;

	for (uint32_t step = SLOTS / 2; step >= SLOTS / 32; step /= 2)
		if (filled_slot((struct queue *)port->state + index, waiting + step) != NULL)
			waiting += step;
	return (double)waiting / SLOTS;
}

static uint16_t
packet_receive(struct uroce_port *port, uint16_t index, struct rte_mbuf **mbufs, uint16_t room)
{
	struct queue *queue = (struct queue *)port->state + index;
	uint16_t count = 0;

	for (struct tpacket2_hdr *slot; count < room && (slot = filled_slot(queue, 0)) != NULL;) {
		mbufs[count] = take(port, slot);
		count += mbufs[count] != NULL;
		__atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
		queue->next_slot = (queue->next_slot + 1) % SLOTS;
	}
	return count;
}

static uint16_t
send_frames(struct uroce_port *port, const struct queue *queue, struct rte_mbuf **mbufs,
	    uint16_t count)
{
	struct mmsghdr messages[MOST_AT_ONCE];
	struct iovec frames[MOST_AT_ONCE];
	int sent;

	for (uint16_t i = 0; i < count; i++) {
		frames[i] = (struct iovec){rte_pktmbuf_mtod(mbufs[i], void *), mbufs[i]->data_len};
		messages[i] = (struct mmsghdr){{.msg_iov = &frames[i], .msg_iovlen = 1}, 0};
	}
	sent = sendmmsg(queue->socket, messages, count, 0);
	/*
	 * A frame that is too long for the link's new MTU is dropped, or it would block the rest.
	 */
	if (sent < 0) {
		sent = errno == EMSGSIZE;
		port->tx_errors += sent;
	}
	rte_pktmbuf_free_bulk(mbufs, sent);
	return sent;
}

/* One call sends each run of frames that have the same priority. */
static uint16_t
packet_transmit(struct uroce_port *port, uint16_t index, struct rte_mbuf **mbufs, uint16_t count)
{
	struct queue *queue = (struct queue *)port->state + index;
	uint16_t sent = 0, end = 0;

	count = RTE_MIN(count, MOST_AT_ONCE);
	while (sent == end && sent < count) {
		uint8_t priority = uroce_frame_priority(port, mbufs[end++]);

		while (end < count && uroce_frame_priority(port, mbufs[end]) == priority)
			end++;
		if (priority != queue->priority)
			uroce_socket_set_priority(queue->socket, priority);
		queue->priority = priority;
		sent += send_frames(port, queue, mbufs + sent, end - sent);
	}
	return sent;
}

/* Reading a socket's counts clears them. */
static void
packet_count(struct uroce_port *port, struct uroce_port_counters *counters)
{
	const struct queue *queues = port->state;
	struct tpacket_stats stats;

	for (uint16_t i = 0; i < port->queues; i++)
		if (getsockopt(queues[i].socket, SOL_PACKET, PACKET_STATISTICS, &stats,
			       &(socklen_t){sizeof(stats)}) == 0)
			counters->rx_out_of_buffer += stats.tp_drops;
}

/* The filter looks at no address, so it is left wide when a tenant goes. */
static int
packet_filter_vf(struct uroce_port *port, const struct uroce_vf_addresses *vf, bool is_ours)
{
	const struct queue *queues = port->state;

	for (uint16_t i = 0; is_ours && i < port->queues; i++)
		if (attach_filter(queues[i].socket, true) != 0)
			return uroce_fail(errno, "cannot change the socket's filter: %s",
					  strerror(errno));
	return 0;
}

const struct uroce_driver uroce_driver_af_packet = {
	.kind = "af_packet",
	.open = packet_open,
	.close = packet_close,
	.read_link = uroce_netdev_read_link,
	.check = uroce_check_af_packet,
	.rx_fill = packet_rx_fill,
	.filter_vf = packet_filter_vf,
	.wakes_lcore = true,
	.can_follow_kernel = true,
	.receive = packet_receive,
	.transmit = packet_transmit,
	.count = packet_count,
};
