/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/slow_path.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "drivers/mbuf_ring.h"
#include "drivers/netdev.h"
#include "drivers/vf.h"
#include "loop/clock.h"

#define LINK_POLL_MS 50
#define LINK_WAIT_MS 5000 /* for a NIC to negotiate */
#define PROBES 3
#define PROBE_WAIT_MS 100

/* The port itself, or a tenant. */
struct uroce_slow_host {
	struct uroce_ip ip;
	struct uroce_slow_path *slow;
	LIST_ENTRY(uroce_slow_host) link;
};

struct uroce_slow_path {
	/* These two are under `lock`. */
	struct uroce_slow_host own;
	LIST_HEAD(, uroce_slow_host) tenants;
	pthread_mutex_t lock;
	struct uroce_port *port;
	pthread_t watcher;
	bool watching;
	bool has_probed;    /* for duplicate addresses, when the link was first up */
	bool has_duplicate; /* another host has an address, so the port stays down */
	int stop_fd;
	int wake_fd;
};

static struct uroce_ip *
lock_ip(struct uroce_slow_path *slow)
{
	pthread_mutex_lock(&slow->lock);
	slow->own.ip.now_ns = uroce_system_ns(CLOCK_MONOTONIC);
	return &slow->own.ip;
}

/* Under the lock. */
static struct uroce_ip *
ip_of(struct uroce_slow_host *host)
{
	host->ip.now_ns = host->slow->own.ip.now_ns;
	return &host->ip;
}

static void
unlock_ip(struct uroce_slow_path *slow)
{
	pthread_mutex_unlock(&slow->lock);
}

static void
send_frame(struct uroce_ip *ip, const uint8_t *frame, uint32_t len)
{
	const struct uroce_slow_path *slow = ((struct uroce_slow_host *)ip)->slow;
	struct rte_mbuf *mbuf = uroce_port_copy_in(slow->port, frame, len);

	if (mbuf != NULL && rte_ring_sp_enqueue(slow->port->slow_frames, mbuf) != 0)
		rte_pktmbuf_free(mbuf);
	eventfd_write(slow->wake_fd, 1);
}

void
uroce_slow_path_input(struct uroce_port *port, struct rte_mbuf *mbuf)
{
	const uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);
	bool taken = uroce_ip_input(lock_ip(port->slow_path), frame, mbuf->data_len);
	struct uroce_slow_host *host;

	LIST_FOREACH(host, &port->slow_path->tenants, link)
		taken |= uroce_ip_input(ip_of(host), frame, mbuf->data_len);
	unlock_ip(port->slow_path);
	/* What the tap does not take is lost, as on any link. */
	if (!taken && port->tap >= 0)
		(void)!write(port->tap, frame, mbuf->data_len);
	rte_pktmbuf_free(mbuf);
}

int
uroce_slow_host_resolve(struct uroce_slow_host *host, const struct uroce_address *source,
			const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN])
{
	int error;

	lock_ip(host->slow);
	error = uroce_ip_resolve(ip_of(host), source, dest, mac);
	unlock_ip(host->slow);
	return error;
}

int
uroce_slow_path_resolve(struct uroce_port *port, const struct uroce_address *source,
			const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_slow_host_resolve(&port->slow_path->own, source, dest, mac);
}

/* Returns whether the link has just come up. */
static bool
follow_link(struct uroce_slow_path *slow)
{
	struct uroce_port *port = slow->port;
	struct uroce_link link = port->driver->read_link(port);
	bool up = link.up && !slow->has_duplicate && !uroce_port_has_failed(port);
	uint32_t mtu = UROCE_MIN(uroce_path_mtu(link.mtu), port->max_mtu);
	uint32_t mbps = up ? link.mbps : 0;
	bool flipped = up != uroce_port_is_up(port);

	if (flipped || mtu != port->mtu || mbps != port->link_mbps) {
		port->mtu = mtu;
		port->link_mbps = mbps;
		port->link_epoch += flipped ? 1 : 2;
		eventfd_write(slow->wake_fd, 1);
	}
	return flipped && up;
}

/*
 * It signals even if the link was down already, because a sleeping lcore must learn of the failure.
 */
static void
report_failure(struct uroce_slow_path *slow)
{
	struct uroce_port *port = slow->port;

	fprintf(stderr, "uroce: the port stays down, because %s\n", uroce_port_failure(port));
	if (uroce_port_is_up(port))
		port->link_epoch++;
	eventfd_write(slow->wake_fd, 1);
}

static void
announce(struct uroce_slow_path *slow)
{
	struct uroce_slow_host *host;

	uroce_ip_announce(lock_ip(slow));
	LIST_FOREACH(host, &slow->tenants, link)
		uroce_ip_announce(ip_of(host));
	unlock_ip(slow);
}

/* Sends and receives for a millisecond, in place of the lcores, which have not started yet. */
static void
poll_before_lcores(struct uroce_port *port)
{
	struct rte_mbuf *mbuf;

	while (rte_ring_sc_dequeue(port->slow_frames, (void **)&mbuf) == 0)
		if (uroce_port_transmit(port, 0, &mbuf, 1) == 0)
			rte_pktmbuf_free(mbuf);
	usleep(1000);
	for (uint16_t queue = 0; queue < port->queues; queue++) {
		struct rte_mbuf *mbufs[UROCE_SLOW_RING];
		uint16_t count = uroce_port_receive(port, queue, mbufs, RTE_DIM(mbufs));

		for (uint16_t i = 0; i < count; i++)
			uroce_slow_path_input(port, mbufs[i]);
	}
}

/* Duplicate address detection. Fails with EADDRINUSE if another host answers a probe. */
static int
detect_duplicates(struct uroce_slow_path *slow, bool lcores_run)
{
	const struct uroce_ip *ip;
	int error = 0;

	slow->has_probed = true;
	for (int ms = 0; ms < PROBES * PROBE_WAIT_MS && slow->own.ip.address_count != 0; ms++) {
		if (ms % PROBE_WAIT_MS == 0) {
			uroce_ip_probe(lock_ip(slow));
			unlock_ip(slow);
		}
		if (lcores_run)
			usleep(1000);
		else
			poll_before_lcores(slow->port);
	}
	ip = lock_ip(slow);
	if (ip->conflict_address != NULL)
		error = uroce_fail(EADDRINUSE,
				   "%s is in use by the host at " RTE_ETHER_ADDR_PRT_FMT
				   ": give --ip another address",
				   uroce_gid_text(&ip->conflict_address->gid).text,
				   ip->conflict_mac[0], ip->conflict_mac[1], ip->conflict_mac[2],
				   ip->conflict_mac[3], ip->conflict_mac[4], ip->conflict_mac[5]);
	unlock_ip(slow);
	return error;
}

static void
on_link_up(struct uroce_slow_path *slow)
{
	slow->has_duplicate = !slow->has_probed && detect_duplicates(slow, true) != 0;
	if (slow->has_duplicate)
		fprintf(stderr, "uroce: the port stays down, because %s\n", uroce_last_error());
	else
		announce(slow);
}

static void *
watch(void *arg)
{
	struct uroce_slow_path *slow = arg;
	struct pollfd fds[] = {{slow->stop_fd, POLLIN, 0}, {slow->port->tap, POLLIN, 0}};
	uint8_t frame[UROCE_PORT_BUFFER];
	uint64_t looked_ns = 0;

	for (; fds[0].revents == 0; poll(fds, RTE_DIM(fds), LINK_POLL_MS)) {
		ssize_t len = fds[1].revents != 0 ? read(fds[1].fd, frame, sizeof(frame)) : 0;

		if (len > 0) {
			send_frame(lock_ip(slow), frame, len);
			unlock_ip(slow);
		} else if (len < 0 && errno != EAGAIN) {
			fprintf(stderr,
				"uroce: the tap was deleted, so only RDMA works until uroce "
				"is started again\n");
			fds[1].fd = -1;
		}
		if (uroce_system_ns(CLOCK_MONOTONIC) - looked_ns >= LINK_POLL_MS * UROCE_MS / 2) {
			looked_ns = uroce_system_ns(CLOCK_MONOTONIC);
			if (follow_link(slow))
				on_link_up(slow);
		}
		if (uroce_port_has_failed(slow->port)) {
			report_failure(slow);
			break;
		}
	}
	return NULL;
}

static int
describe_host(struct uroce_ip *ip, const struct uroce_vf_addresses *own)
{
	ip->send = send_frame;
	memcpy(ip->mac, own->mac, UROCE_MAC_LEN);
	for (const struct uroce_address *one = own->addresses; one < own->addresses + own->count;
	     one++) {
		if (one->interface != 0)
			continue;
		if (one->prefix == 0)
			return uroce_fail(EINVAL,
					  "%s is not the kernel's, so it needs the length of its "
					  "prefix, as in /24",
					  uroce_gid_text(&one->gid).text);
		ip->addresses[ip->address_count++] = *one;
	}
	for (; ip->gateway_count < own->gateway_count; ip->gateway_count++) {
		const union ibv_gid *gateway = &own->gateways[ip->gateway_count];
		bool on_link = false;

		ip->gateways[ip->gateway_count] = *gateway;
		for (uint32_t i = 0; i < ip->address_count; i++)
			on_link = on_link || uroce_address_is_on_link(&ip->addresses[i], gateway);
		if (!on_link)
			return uroce_fail(EINVAL,
					  "the gateway %s is beside none of the engine's own "
					  "addresses; the kernel's use 'ip route'",
					  uroce_gid_text(gateway).text);
	}
	return 0;
}

static int
describe_port(struct uroce_ip *ip, const struct uroce_port *port, const char *gateways)
{
	struct uroce_vf_addresses own = {.count = port->address_count};
	struct uroce_address parsed[UROCE_MAX_GIDS];

	if (gateways != NULL && uroce_addresses_parse(gateways, parsed, &own.gateway_count) != 0)
		return EINVAL;
	if (own.gateway_count > UROCE_MAX_GATEWAYS)
		return uroce_fail(EINVAL, "a port has at most %d gateways", UROCE_MAX_GATEWAYS);
	for (uint32_t i = 0; i < own.gateway_count; i++)
		own.gateways[i] = parsed[i].gid;
	memcpy(own.mac, port->mac, UROCE_MAC_LEN);
	memcpy(own.addresses, port->addresses, sizeof(own.addresses));
	return describe_host(ip, &own);
}

struct uroce_slow_host *
uroce_slow_path_add_host(struct uroce_port *port, const struct uroce_vf_addresses *own)
{
	struct uroce_slow_host *host = calloc(1, sizeof(*host));

	if (host == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a tenant");
	if (describe_host(&host->ip, own) != 0) {
		free(host);
		return NULL;
	}
	host->slow = port->slow_path;
	lock_ip(host->slow);
	LIST_INSERT_HEAD(&host->slow->tenants, host, link);
	uroce_ip_announce(ip_of(host));
	unlock_ip(host->slow);
	return host;
}

void
uroce_slow_path_remove_host(struct uroce_slow_host *host)
{
	lock_ip(host->slow);
	LIST_REMOVE(host, link);
	unlock_ip(host->slow);
	free(host);
}

/*
 * Programs give up on a port that is down, so one that will soon be up is worth a wait. Starting a
 * NIC makes it negotiate its link again, and so does attaching an XDP program to some.
 */
static void
await_link(struct uroce_port *port)
{
	bool expected = port->driver->is_hardware || port->netdev->had_carrier;

	for (int ms = 0; ms < LINK_WAIT_MS; ms += LINK_POLL_MS) {
		struct uroce_link link = port->driver->read_link(port);

		if (link.up || !(link.is_coming_up || expected) || uroce_port_has_failed(port))
			return;
		usleep(LINK_POLL_MS * 1000);
	}
}

int
uroce_slow_path_open(struct uroce_port *port, const char *gateways)
{
	struct uroce_slow_path *slow = calloc(1, sizeof(*slow));
	int error;

	if (slow == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	port->slow_path = slow;
	slow->port = port;
	slow->own.slow = slow;
	pthread_mutex_init(&slow->lock, NULL);
	slow->stop_fd = eventfd(0, EFD_CLOEXEC);
	port->wake_fds[port->wake_count++] = slow->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (slow->stop_fd < 0 || slow->wake_fd < 0 ||
	    (port->slow_frames = uroce_mbuf_ring_create(UROCE_SLOW_RING)) == NULL)
		return uroce_fail(errno, "cannot prepare the port: %s", strerror(errno));
	error = describe_port(&slow->own.ip, port, gateways);
	if (error != 0)
		return error;
	await_link(port);
	follow_link(slow);
	if (uroce_port_has_failed(port))
		return uroce_fail(ENODEV, "%s", uroce_port_failure(port));
	if (!uroce_port_is_up(port))
		uroce_port_add_notice(port,
				      "the link is down; the port becomes active when it comes up");
	else if (detect_duplicates(slow, false) != 0)
		return EADDRINUSE;
	else
		announce(slow);
	error = pthread_create(&slow->watcher, NULL, watch, slow);
	slow->watching = error == 0;
	return error == 0 ? 0 : uroce_fail(error, "cannot start a thread: %s", strerror(error));
}

void
uroce_slow_path_close(struct uroce_port *port)
{
	struct uroce_slow_path *slow = port->slow_path;

	if (slow == NULL)
		return;
	if (slow->watching) {
		eventfd_write(slow->stop_fd, 1);
		pthread_join(slow->watcher, NULL);
	}
	uroce_mbuf_ring_free(port->slow_frames);
	close(slow->stop_fd);
	close(slow->wake_fd);
	pthread_mutex_destroy(&slow->lock);
	free(slow);
}
