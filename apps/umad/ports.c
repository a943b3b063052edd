/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * libibumad's open ports. A port's id is the descriptor on which its messages come, so a program
 * can poll it.
 */
#include <infiniband/umad.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/compiler.h"
#include "umad.h"
#include "verbs/cancel.h"

#define MS_BETWEEN_ERRORS 1000

struct port {
	LIST_ENTRY(port) link;
	int connection, mads;
};

static LIST_HEAD(, port) ports;
/* It also keeps each request together with its reply. */
static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;

static struct port *
find_port(int portid)
{
	struct port *port;

	LIST_FOREACH(port, &ports, link)
		if (port->mads == portid)
			break;
	return port;
}

static int
refuse_port(int portid)
{
	return drop_in_umad_result(uroce_fail(EINVAL, "%d is not an open port", portid));
}

/* Returns the agent of the reply, or a negative errno. */
static int
call(int portid, const struct uroce_umad_request *request, const void *bytes)
{
	struct uroce_umad_reply reply = {0};
	const struct port *port;
	int result;

	pthread_mutex_lock(&ports_lock);
	port = find_port(portid);
	result = port != NULL ? drop_in_umad_call(port->connection, request, bytes, &reply)
			      : refuse_port(portid);
	pthread_mutex_unlock(&ports_lock);
	return result == 0 ? (int)reply.agent : result;
}

int
umad_open_port(const char *ca_name, int portnum)
{
	struct port *port;
	int result;

	UMAD_FORWARD(umad_open_port, (ca_name, portnum));
	port = malloc(sizeof(*port));
	result = port != NULL
			 ? drop_in_umad_connect(ca_name, portnum, &port->connection, &port->mads)
			 : -ENOMEM;
	if (result != 0) {
		free(port);
		return result;
	}
	pthread_mutex_lock(&ports_lock);
	LIST_INSERT_HEAD(&ports, port, link);
	result = port->mads;
	pthread_mutex_unlock(&ports_lock);
	return result;
}

int
umad_close_port(int portid)
{
	UROCE_NO_CANCEL;
	struct port *port;

	UMAD_FORWARD(umad_close_port, (portid));
	pthread_mutex_lock(&ports_lock);
	if ((port = find_port(portid)) != NULL)
		LIST_REMOVE(port, link);
	pthread_mutex_unlock(&ports_lock);
	if (port == NULL)
		return refuse_port(portid);
	close(port->connection);
	close(port->mads);
	free(port);
	return 0;
}

/* The system's library leaves the P_Key's index out of the header until it has opened a port. */

size_t
umad_size(void)
{
	UMAD_FORWARD(umad_size, ());
	return sizeof(struct ib_user_mad);
}

void *
umad_get_mad(void *umad)
{
	UMAD_FORWARD(umad_get_mad, (umad));
	return ((struct ib_user_mad *)umad)->data;
}

int
umad_set_pkey(void *umad, int pkey_index)
{
	UMAD_FORWARD(umad_set_pkey, (umad, pkey_index));
	((struct ib_user_mad *)umad)->addr.pkey_index = pkey_index;
	return 0;
}

int
umad_get_pkey(void *umad)
{
	UMAD_FORWARD(umad_get_pkey, (umad));
	return ((struct ib_user_mad *)umad)->addr.pkey_index;
}

/* `methods` may be NULL. */
static int
register_agent(int portid, struct uroce_agent_conf conf, const void *methods)
{
	if (methods != NULL)
		memcpy(conf.methods, methods, sizeof(conf.methods));
	return call(portid, &(struct uroce_umad_request){UROCE_UMAD_REGISTER, conf}, NULL);
}

int
umad_register(int portid, int mgmt_class, int mgmt_version, uint8_t rmpp_version,
	      long method_mask[16 / sizeof(long)])
{
	/* That of the OpenFabrics Alliance, as libibumad gives a class that needs one. */
	const uint32_t oui = 0x001405;

	UMAD_FORWARD(umad_register, (portid, mgmt_class, mgmt_version, rmpp_version, method_mask));
	return register_agent(
		portid,
		(struct uroce_agent_conf){.oui = oui, mgmt_class, mgmt_version, rmpp_version != 0},
		method_mask);
}

int
umad_register_oui(int portid, int mgmt_class, uint8_t rmpp_version, uint8_t oui[3],
		  long method_mask[16 / sizeof(long)])
{
	UMAD_FORWARD(umad_register_oui, (portid, mgmt_class, rmpp_version, oui, method_mask));
	if (!uroce_class_has_oui(mgmt_class))
		return drop_in_umad_result(uroce_fail(EINVAL, "class %#x has no OUI", mgmt_class));
	return register_agent(portid,
			      (struct uroce_agent_conf){.oui = oui[0] << 16 | uroce_get16(oui + 1),
							mgmt_class,
							1,
							rmpp_version != 0},
			      method_mask);
}

/* Unlike the others, it returns a positive errno. */
int
umad_register2(int port_fd, struct umad_reg_attr *attr, uint32_t *agent_id)
{
	int result;

	UMAD_FORWARD(umad_register2, (port_fd, attr, agent_id));
	if (attr->flags & ~UMAD_USER_RMPP) {
		attr->flags = UMAD_USER_RMPP;
		return EINVAL;
	}
	result = register_agent(
		port_fd,
		(struct uroce_agent_conf){.oui = attr->oui,
					  attr->mgmt_class,
					  attr->mgmt_class_version,
					  attr->rmpp_version != 0 && attr->flags == 0},
		attr->method_mask);
	if (result >= 0)
		*agent_id = result;
	return result >= 0 ? 0 : -result;
}

int
umad_unregister(int portid, int agentid)
{
	UMAD_FORWARD(umad_unregister, (portid, agentid));
	return call(portid,
		    &(struct uroce_umad_request){UROCE_UMAD_UNREGISTER, .message.agent = agentid},
		    NULL);
}

int
umad_send(int portid, int agentid, void *umad, int length, int timeout_ms, int retries)
{
	struct ib_user_mad *mad = umad;
	const struct uroce_mad_message message = {agentid,
						  0,
						  timeout_ms,
						  UROCE_MAX(retries, 0),
						  length,
						  {be32toh(mad->addr.qpn), be32toh(mad->addr.qkey),
						   be16toh(mad->addr.lid), mad->addr.pkey_index,
						   mad->addr.sl}};

	UMAD_FORWARD(umad_send, (portid, agentid, umad, length, timeout_ms, retries));
	if (message.len > UROCE_MAX_MAD_MESSAGE)
		return drop_in_umad_result(uroce_fail(EINVAL,
						      "a message has at most %d bytes, not %d",
						      UROCE_MAX_MAD_MESSAGE, length));
	mad->agent_id = agentid;
	mad->timeout_ms = timeout_ms;
	mad->retries = retries;
	return call(portid, &(struct uroce_umad_request){UROCE_UMAD_SEND, .message = message},
		    mad->data);
}

static int
fail_quietly(int error)
{
	errno = error;
	return -error;
}

/* A program may cancel a thread that waits here, as opensm does. */
int
umad_poll(int portid, int timeout_ms)
{
	int ready;

	UMAD_FORWARD(umad_poll, (portid, timeout_ms));
	ready = poll(&(struct pollfd){portid, POLLIN, 0}, 1, timeout_ms);
	return ready > 0 ? 0 : ready == 0 ? fail_quietly(ETIMEDOUT) : -EIO;
}

/* A message that is too long stays, and `*length` says how much room it needs. */
static int
take_message(int portid, struct ib_user_mad *mad, int *length)
{
	UROCE_NO_CANCEL;
	struct uroce_mad_message message;
	struct iovec parts[] = {{&message, sizeof(message)}, {mad->data, *length}};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = UROCE_DIM(parts)};
	ssize_t got = recvmsg(portid, &header, MSG_DONTWAIT | MSG_PEEK);

	if (got <= 0)
		return fail_quietly(got == 0 ? EIO : errno);
	*mad = (struct ib_user_mad){message.agent,
				    message.status,
				    message.timeout_ms,
				    message.retries,
				    sizeof(*mad) + message.len,
				    {htobe32(message.address.qpn), htobe32(message.address.qkey),
				     htobe16(message.address.lid), message.address.sl,
				     .pkey_index = message.address.pkey_index}};
	*length = (int)message.len;
	if (header.msg_flags & MSG_TRUNC)
		return fail_quietly(ENOSPC);
	recv(portid, &message, sizeof(message), MSG_DONTWAIT);
	return (int)message.agent;
}

int
umad_recv(int portid, void *umad, int *length, int timeout_ms)
{
	int result;

	UMAD_FORWARD(umad_recv, (portid, umad, length, timeout_ms));
	if (umad == NULL || length == NULL || *length < 0)
		return fail_quietly(EINVAL);
	if (timeout_ms != 0 && (result = umad_poll(portid, timeout_ms)) != 0)
		return result;
	pthread_mutex_lock(&ports_lock);
	result = take_message(portid, umad, length);
	pthread_mutex_unlock(&ports_lock);
	if (result != -EIO)
		return result;
	/* opensm logs the error and calls again at once, which would fill its disk. */
	poll(NULL, 0,
	     timeout_ms < 0 ? MS_BETWEEN_ERRORS : UROCE_MIN(timeout_ms, MS_BETWEEN_ERRORS));
	return drop_in_umad_result(uroce_fail(EIO, "the daemon has ended"));
}
