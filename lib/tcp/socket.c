/* SPDX-License-Identifier: BSD-3-Clause */

/* Sockets, their options and their addresses. */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "tcp/tcp_pvt.h"
#include "verbs/cma.h"
#include "verbs/ipc.h"

#define KEEPALIVE_SECONDS 5
#define UNANSWERED_PROBES 3

int
uroce_tcp_fail_descriptor(const char *what)
{
	if (errno == EMFILE)
		return uroce_fail(EMFILE, UROCE_REASON_NO_DESCRIPTOR);
	return uroce_fail(errno, "cannot make %s: %s", what, strerror(errno));
}

static void
set_option(const struct tcp_id *id, int level, int name, int value)
{
	setsockopt(id->socket.fd, level, name, &value, sizeof(value));
}

static int
get_option(const struct tcp_id *id, int level, int name)
{
	int value = 0;

	getsockopt(id->socket.fd, level, name, &value, &(socklen_t){sizeof(value)});
	return value;
}

/* The interface of the device's address at `index`, which is the scope of a link-local one. */
static uint32_t
interface_at(const struct uroce_lane *lane, uint32_t index)
{
	return index < lane->address_count ? lane->addresses[index].interface : 0;
}

/* In the form that the id's socket takes. An IPv6 socket reaches IPv4 by a mapped address. */
static struct sockaddr_storage
sockaddr_of(const struct tcp_id *id, const struct uroce_cm_address *address, uint32_t gid_index)
{
	union {
		struct sockaddr_storage any;
		struct sockaddr_in6 ipv6;
	} made = {0};

	if (get_option(id, SOL_SOCKET, SO_DOMAIN) == AF_INET) {
		uroce_cma_write_sockaddr(&made.any, address);
		return made.any;
	}
	made.ipv6.sin6_family = AF_INET6;
	made.ipv6.sin6_port = htobe16(address->port);
	memcpy(&made.ipv6.sin6_addr, &address->gid, sizeof(address->gid));
	if (uroce_gid_is_link_local(&address->gid))
		made.ipv6.sin6_scope_id = interface_at(id->tcp->lane, gid_index);
	return made.any;
}

/* `local` becomes IPv4's wildcard if it is IPv6's, and the kernel has no IPv6. */
static int
open_socket(struct uroce_cm_address *local)
{
	const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
	int fd = socket(uroce_gid_is_ipv4(&local->gid) ? AF_INET : AF_INET6, type, 0);

	if (fd >= 0 || errno != EAFNOSUPPORT || !uroce_gid_is_unspecified(&local->gid))
		return fd;
	local->gid = uroce_gid_from_ipv4((const uint8_t[4]){0});
	return socket(AF_INET, type, 0);
}

int
uroce_tcp_bind(struct tcp_id *id, const struct uroce_cm_info *route, uint32_t bind_flags)
{
	struct uroce_cm_address local = route->local;
	struct sockaddr_storage address;
	int fd = open_socket(&local), error;

	if (fd < 0)
		return uroce_tcp_fail_descriptor("a TCP socket");
	id->socket = uroce_descriptor_adopt(fd);
	/* RDMA CM has no time-wait that would keep a server from starting again. */
	set_option(id, SOL_SOCKET, SO_REUSEADDR, local.port != 0);
	if (!uroce_gid_is_ipv4(&local.gid))
		set_option(id, IPPROTO_IPV6, IPV6_V6ONLY, (bind_flags & UROCE_CM_AFONLY) != 0);
	address = sockaddr_of(id, &local, route->gid_index);
	if (bind(id->socket.fd, (void *)&address, sizeof(address)) == 0) {
		uroce_tcp_learn_addresses(id);
		return 0;
	}
	error = errno;
	uroce_descriptor_close(&id->socket);
	return uroce_fail(error, "cannot bind to TCP port %u of %s: %s", local.port,
			  uroce_gid_text(&local.gid).text, strerror(error));
}

int
uroce_tcp_start_connecting(struct tcp_id *id)
{
	struct sockaddr_storage address = sockaddr_of(id, &id->info.remote, id->info.gid_index);

	return connect(id->socket.fd, (void *)&address, sizeof(address)) == 0 ||
			       errno == EINPROGRESS
		       ? 0
		       : errno;
}

void
uroce_tcp_reset_socket(struct tcp_id *id)
{
	struct sockaddr_storage local = sockaddr_of(id, &id->info.local, id->info.gid_index);

	(void)connect(id->socket.fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
	/*
	 * The kernel has taken back the port if it chose it, but the program may have been told it.
	 * If the bind fails, the socket still has its port, or will be given another.
	 */
	(void)bind(id->socket.fd, (void *)&local, sizeof(local));
	id->has_hung_up = false;
}

int
uroce_tcp_watch(struct tcp_id *id)
{
	struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
				    {.u32 = id->object.id}};

	return epoll_ctl(id->tcp->epoll.fd, EPOLL_CTL_ADD, id->socket.fd, &event) == 0
		       ? 0
		       : uroce_fail(errno, "cannot watch a socket: %s", strerror(errno));
}

void
uroce_tcp_set_options(const struct tcp_id *id, uint8_t traffic_class)
{
	set_option(id, IPPROTO_TCP, TCP_NODELAY, true);
	/* A QP that waits for a response or a message has nothing else to notice a dead host by. */
	set_option(id, SOL_SOCKET, SO_KEEPALIVE, true);
	set_option(id, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
	set_option(id, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
	set_option(id, IPPROTO_TCP, TCP_KEEPCNT, TCP_SILENCE_SECONDS / KEEPALIVE_SECONDS - 1);
	if (traffic_class != 0) {
		set_option(id, IPPROTO_IP, IP_TOS, traffic_class);
		set_option(id, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
	}
}

void
uroce_tcp_learn_addresses(struct tcp_id *id)
{
	struct sockaddr_storage address = {0};

	if (getsockname(id->socket.fd, (void *)&address, &(socklen_t){sizeof(address)}) == 0)
		uroce_cma_parse_sockaddr((void *)&address, &id->info.local);
	if (getpeername(id->socket.fd, (void *)&address, &(socklen_t){sizeof(address)}) == 0)
		uroce_cma_parse_sockaddr((void *)&address, &id->info.remote);
}

uint32_t
uroce_tcp_unacknowledged(const struct tcp_id *id)
{
	struct tcp_info info = {0};
	int bytes = 0;

	/* A socket that has been reset keeps its count. */
	if (getsockopt(id->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) ==
		    0 &&
	    info.tcpi_state != TCP_CLOSE)
		ioctl(id->socket.fd, SIOCOUTQ, &bytes);
	return bytes;
}

/* TCP_USER_TIMEOUT would also end a connection whose peer is only stopped, as by a debugger. */
bool
uroce_tcp_host_is_silent(const struct tcp_id *id)
{
	struct tcp_info info = {0};

	getsockopt(id->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	return info.tcpi_last_ack_recv >= TCP_SILENCE_SECONDS * 1000 &&
	       (info.tcpi_retransmits != 0 || info.tcpi_probes >= UNANSWERED_PROBES);
}

uint32_t
uroce_tcp_mss(const struct tcp_id *id)
{
	return get_option(id, IPPROTO_TCP, TCP_MAXSEG);
}
