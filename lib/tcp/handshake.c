/* SPDX-License-Identifier: BSD-3-Clause */

/* From a TCP connection to a QP in RTS: accepting sockets, and MPA's request and reply. */
#include <unistd.h>

#include "tcp/tcp_pvt.h"

#define ACCEPTS_AT_ONCE 16
#define ACCEPT_RETRY_NS (100 * UROCE_MS)
/*
 * Without the peer-to-peer start, RFC 5044 has the initiator send first. Linux's siw starts that
 * way, yet programs that run on it count on a server that can send first. So ours waits only until
 * the initiator has surely read the reply.
 */
#define INITIATOR_FIRST_NS UROCE_SECOND
#define NO_LISTENER_NS (17 * UROCE_MS)

static struct uroce_mpa_setup
setup_of(const struct tcp_id *id, const struct uroce_cm_params *params)
{
	return (struct uroce_mpa_setup){
		.wants_markers = id->tcp->options.markers,
		.ird = params->responder_resources,
		.ord = params->initiator_depth,
		.private_len = UROCE_MIN(params->private_len, sizeof(params->private_data)),
		.private_data = params->private_data,
	};
}

static struct uroce_mpa_setup
request_of(const struct tcp_id *id)
{
	struct uroce_mpa_setup request = setup_of(id, &id->ours);

	request.revision = id->tcp->options.mpa1 ? 1 : 2;
	request.is_enhanced = request.is_peer_to_peer = !id->tcp->options.mpa1;
	request.rtr = request.is_enhanced ? UROCE_MPA_RTR_WRITE | UROCE_MPA_RTR_READ : 0;
	return request;
}

/* Returns 0 or an errno. These are the socket's first bytes, so it has room for them all. */
static int
send_setup(const struct tcp_id *id, const struct uroce_mpa_setup *setup)
{
	uint8_t bytes[UROCE_MPA_MAX_SETUP];
	uint32_t len = uroce_mpa_build_setup(setup, bytes);
	ssize_t sent = send(id->socket.fd, bytes, len, MSG_NOSIGNAL);

	return sent == len ? 0 : sent < 0 ? errno : ENOBUFS;
}

/* Reads the peer's request or reply, and no byte beyond. Returns 0, EAGAIN or another errno. */
static int
receive_setup(struct tcp_id *id, bool is_reply, struct uroce_mpa_setup *setup)
{
	enum uroce_mpa_result result;
	uint32_t needed;

	while ((result = uroce_mpa_parse_setup(id->setup, id->setup_len, is_reply, setup,
					       &needed)) == UROCE_MPA_INCOMPLETE) {
		ssize_t got =
			recv(id->socket.fd, id->setup + id->setup_len, needed - id->setup_len, 0);

		if (got <= 0)
			return got == 0 ? ECONNRESET : errno;
		id->setup_len += got;
	}
	return result == UROCE_MPA_OK ? 0 : EPROTO;
}

/* False if the private data is more than an event can hold. */
static bool
keep_params(struct tcp_id *id, const struct uroce_mpa_setup *theirs)
{
	struct uroce_cm_params *params = &id->info.params;

	params->responder_resources = UROCE_MIN(theirs->ird, UROCE_MAX_RD_ATOMIC);
	params->initiator_depth = UROCE_MIN(theirs->ord, UROCE_MAX_RD_ATOMIC);
	params->mtu = IBV_MTU_4096;
	params->private_len = UROCE_MIN(theirs->private_len, sizeof(params->private_data));
	memcpy(params->private_data, theirs->private_data, params->private_len);
	return params->private_len == theirs->private_len;
}

/* NULL, with a reason, unless that QP can be connected. */
static struct uroce_core_qp *
find_qp(const struct tcp_id *id, uint32_t qpn)
{
	struct uroce_core_qp *qp = uroce_lane_find_qp(id->tcp->lane, qpn);

	if (qp == NULL)
		return uroce_fail_null(EINVAL,
				       "an iWARP connection needs its QP from the start, and this "
				       "process has no QP %#x",
				       qpn);
	return qp->state < IBV_QPS_RTS
		       ? qp
		       : uroce_fail_null(EINVAL, "QP %#x has been connected before: reset it", qpn);
}

/* The events are Linux's: a refusal by TCP is a rejection too. */
static void
fail_to_connect(struct tcp_id *id, int error)
{
	enum uroce_cm_event type = UROCE_CM_CONNECT_ERROR;

	if (error == ECONNREFUSED && id->refusals++ < UROCE_CM_NO_LISTENER_RETRIES) {
		id->state = TCP_REFUSED;
		tcp_start_timer(id, NO_LISTENER_NS);
		return;
	}
	if (error == ECONNREFUSED || error == ECONNRESET)
		type = UROCE_CM_REJECTED;
	else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
		type = UROCE_CM_UNREACHABLE;
	uroce_tcp_raise(id, type, -error);
	if (id->state != TCP_ENDING)
		uroce_tcp_id_close(id);
}

static void
start_connecting(struct tcp_id *id)
{
	int error = uroce_tcp_start_connecting(id);

	if (error != 0) {
		fail_to_connect(id, error);
		return;
	}
	id->state = TCP_CONNECTING;
	tcp_start_timer(id, TCP_SILENCE_SECONDS * UROCE_SECOND);
	tcp_enqueue(id, TCP_READABLE);
}

int
uroce_tcp_connect(struct tcp_id *id, const struct uroce_cm_info *route)
{
	int error;

	if (id->state != TCP_IDLE || id->socket.fd < 0)
		return uroce_fail(EINVAL, "the id is not bound, or has been used before");
	if (find_qp(id, route->params.qpn) == NULL)
		return EINVAL;
	id->ours = route->params;
	id->info.remote = route->remote;
	id->info.gid_index = route->gid_index;
	uroce_tcp_set_options(id, route->params.traffic_class);
	if ((error = uroce_tcp_watch(id)) != 0)
		fail_to_connect(id, error);
	else
		start_connecting(id);
	return 0;
}

/* For a reply whose terms we cannot meet. */
static void
send_terminate(struct tcp_id *id, enum uroce_mpa_result result, const struct uroce_mpa_terms *terms)
{
	struct uroce_mpa_half half = {terms->sends_markers};
	uint8_t fpdu[UROCE_IWARP_MAX_TERMINATE];
	uint32_t len = uroce_rdmap_build_terminate(UROCE_TERM_MPA | result, NULL,
						   fpdu + UROCE_MPA_LENGTH_LEN);

	uroce_tcp_id_end(id, fpdu, uroce_mpa_frame(&half, fpdu, len));
}

static int
take_reply(struct tcp_id *id, const struct uroce_mpa_setup *reply)
{
	const struct uroce_mpa_setup request = request_of(id);
	bool fits = keep_params(id, reply);
	struct uroce_mpa_terms terms;
	enum uroce_mpa_result result;
	struct uroce_core_qp *qp;

	if (reply->rejects)
		return ECONNRESET;
	if ((result = uroce_mpa_settle(&request, reply, &terms)) != UROCE_MPA_OK) {
		send_terminate(id, result, &terms);
		return EPROTO;
	}
	if (!fits)
		return EMSGSIZE;
	uroce_tcp_learn_addresses(id);
	if ((qp = find_qp(id, id->ours.qpn)) == NULL || uroce_tcp_attach(id, qp, &terms) != 0)
		return errno;
	id->repeats_left = TCP_REPEATS;
	tcp_start_timer(id, TCP_REPEAT_NS);
	return 0;
}

/* Until TCP has connected, sending fails with EAGAIN, or with the reason why it never will. */
static void
advance_initiator(struct tcp_id *id)
{
	struct uroce_mpa_setup setup = request_of(id);
	int error = id->state == TCP_CONNECTING ? send_setup(id, &setup) : 0;

	if (error == 0) {
		id->state = TCP_AWAITING_REPLY;
		if ((error = receive_setup(id, true, &setup)) == 0)
			error = take_reply(id, &setup);
	}
	if (error != 0 && error != EAGAIN)
		fail_to_connect(id, error);
}

/* Returns false if the id has been freed, or has been given to the program. */
static bool
await_request(struct tcp_id *id)
{
	const struct tcp_id *listener = uroce_table_find(&id->tcp->ids, id->info.listener);
	struct uroce_mpa_setup request;
	int error = receive_setup(id, false, &request);

	if (error == EAGAIN)
		return true;
	if (error != 0) {
		id->tcp->lane->core.counters.drop_bad_mad += error == EPROTO;
		uroce_tcp_id_close(id);
		return false;
	}
	id->state = TCP_REQUESTED;
	tcp_dequeue(id, TCP_STRANGERS);
	uroce_timer_stop(&id->timer);
	if (!keep_params(id, &request)) {
		uroce_tcp_id_release(id);
		return false;
	}
	id->owner = listener->owner;
	id->channel = listener->channel;
	uroce_tcp_learn_addresses(id);
	uroce_tcp_raise(id, UROCE_CM_CONNECT_REQUEST, 0);
	return false;
}

/* So that silent connections cannot keep others out. False if there is none. */
static bool
drop_oldest_stranger(struct uroce_tcp *tcp)
{
	struct tcp_id *oldest = tcp_first(tcp, TCP_STRANGERS);

	if (oldest != NULL && await_request(oldest))
		uroce_tcp_id_close(oldest);
	return oldest != NULL;
}

static void
adopt(const struct tcp_id *listener, int fd)
{
	struct uroce_tcp *tcp = listener->tcp;
	struct tcp_id *id = uroce_tcp_id_create(tcp, NULL, NULL);

	if (id == NULL) {
		close(fd);
		return;
	}
	id->socket = uroce_descriptor_adopt(fd);
	id->state = TCP_AWAITING_REQUEST;
	id->info.listener = listener->object.id;
	if (uroce_tcp_watch(id) != 0) {
		uroce_tcp_id_close(id);
		return;
	}
	tcp_start_timer(id, TCP_HANDSHAKE_NS);
	tcp_enqueue(id, TCP_STRANGERS);
	if (await_request(id) && tcp->queues[TCP_STRANGERS].count > tcp->max_strangers)
		drop_oldest_stranger(tcp);
}

static void
accept_sockets(struct tcp_id *listener)
{
	for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
		int fd = accept4(listener->socket.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			adopt(listener, fd);
		} else if (errno == EAGAIN) {
			return;
		} else if (errno != ECONNABORTED) {
			/* The connection stays in the kernel's backlog, until there is a
			 * descriptor. */
			tcp_start_timer(listener, ACCEPT_RETRY_NS);
			return;
		}
	}
	tcp_enqueue(listener, TCP_READABLE);
}

/* Sends the reply to the id's request. Returns 0, or an errno with a reason. */
static int
answer(struct tcp_id *id, struct uroce_mpa_setup *reply, struct uroce_mpa_terms *terms)
{
	struct uroce_mpa_setup request;
	int error;

	uroce_mpa_parse_setup(id->setup, id->setup_len, false, &request, &(uint32_t){0});
	uroce_mpa_answer(&request, reply);
	uroce_mpa_settle(reply, &request, terms);
	uroce_mpa_report_depths(&request, terms, reply);
	error = send_setup(id, reply);
	return error == 0 ? 0 : uroce_fail(error, "cannot answer the request: %s", strerror(error));
}

static int
check_request(const struct tcp_id *id)
{
	if (id->state == TCP_REQUESTED)
		return 0;
	return id->error != 0 ? uroce_fail(id->error, "the peer has given up its request")
			      : uroce_fail(EINVAL, "the id has no request to answer");
}

int
uroce_tcp_accept(struct tcp_id *id, const struct uroce_cm_params *params)
{
	struct uroce_mpa_setup reply = setup_of(id, params);
	struct uroce_mpa_terms terms;
	struct uroce_core_qp *qp;
	int error = check_request(id);

	if (error != 0 || (qp = find_qp(id, params->qpn)) == NULL)
		return errno;
	if ((error = answer(id, &reply, &terms)) != 0 ||
	    (error = uroce_tcp_attach(id, qp, &terms)) != 0) {
		uroce_tcp_id_close(id);
		return error;
	}
	id->is_peer_to_peer = terms.rtr != 0;
	tcp_start_timer(id, id->is_peer_to_peer ? TCP_HANDSHAKE_NS : INITIATOR_FIRST_NS);
	return 0;
}

int
uroce_tcp_reject(struct tcp_id *id, const struct uroce_cm_params *params)
{
	struct uroce_mpa_setup reply = setup_of(id, params);
	int error = check_request(id);

	if (error != 0)
		return error;
	reply.rejects = true;
	answer(id, &reply, &(struct uroce_mpa_terms){0});
	uroce_tcp_id_end(id, NULL, 0);
	return 0;
}

void
uroce_tcp_advance_handshake(struct tcp_id *id)
{
	if (id->state == TCP_LISTENING) {
		accept_sockets(id);
	} else if (id->state == TCP_AWAITING_REQUEST) {
		await_request(id);
	} else if (id->state == TCP_CONNECTING || id->state == TCP_AWAITING_REPLY) {
		advance_initiator(id);
	} else if (id->state == TCP_REQUESTED && id->has_hung_up) {
		id->error = ECONNRESET;
		uroce_tcp_id_close(id);
	}
}

void
uroce_tcp_expire_handshake(struct tcp_id *id)
{
	if (id->state == TCP_LISTENING) {
		accept_sockets(id);
	} else if (id->state == TCP_REFUSED) {
		uroce_tcp_reset_socket(id);
		start_connecting(id);
	} else if (id->state != TCP_AWAITING_REQUEST) {
		fail_to_connect(id, ETIMEDOUT);
	} else if (await_request(id)) {
		uroce_tcp_id_close(id);
	}
}
