/* SPDX-License-Identifier: BSD-3-Clause */

/* What a program sees when hosts, links and tenants come and go. Each job tells it line by line. */
#include <arpa/inet.h>

#include "common.h"

#define PORT 7471
#define ACK_TIMEOUT 14
#define LAST_WRITES 100

/* Accepts every request, on any device. */
static void
serve(void)
{
	struct rdma_cm_id *listener = create_id(create_event_channel());
	struct sockaddr_in any = ipv4_address("0.0.0.0", htons(PORT));
	struct rdma_cm_event *event;

	REQUIRE(rdma_bind_addr(listener, (struct sockaddr *)&any) == 0);
	REQUIRE(rdma_listen(listener, 8) == 0);
	tell("listening");
	while (rdma_get_cm_event(listener->channel, &event) == 0) {
		guard_against_hang();
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			give_qp(event->id);
			REQUIRE(rdma_accept(event->id, NULL) == 0);
			tell("accepted on %s", event->id->verbs->device->name);
		} else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
			tell("removed");
			return;
		}
		REQUIRE(rdma_ack_cm_event(event) == 0);
	}
}

static struct rdma_cm_id *
request(const char *address)
{
	struct rdma_cm_id *id = create_id(create_event_channel());
	uint8_t timeout = ACK_TIMEOUT;

	REQUIRE(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
				sizeof(timeout)) == 0);
	cm_host = address;
	return request_connection(id, htons(PORT), NULL);
}

static enum ibv_wc_status
write_nothing(struct rdma_cm_id *id)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED},
			   *bad;

	REQUIRE(ibv_post_send(id->qp, &wr, &bad) == 0);
	return await_completion(id->qp->send_cq).status;
}

/* Uses each of a list of servers until it fails, and the last one for a while. */
static void
use(void)
{
	char *rest = strdupa(argument);

	for (const char *address; (address = strsep(&rest, ",")) != NULL;) {
		struct rdma_cm_id *id = request(address);
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
		REQUIRE(write_nothing(id) == IBV_WC_SUCCESS);
		tell("using %s on %s", address, id->verbs->device->name);
		for (int i = 0; status == IBV_WC_SUCCESS && (rest != NULL || i < LAST_WRITES);
		     i++) {
			status = write_nothing(id);
			usleep(100);
		}
		tell("%s%s", ibv_wc_status_str(status),
		     is_readable(id->channel->fd) ? ", and the peer has said goodbye" : "");
		destroy_id(id);
	}
}

static void
connect_in_vain(void)
{
	struct rdma_cm_id *id = request(argument);
	struct rdma_cm_event *event;

	alarm(2 * PATIENCE);
	REQUIRE(rdma_get_cm_event(id->channel, &event) == 0);
	tell("%s %d", rdma_event_str(event->event), event->status);
}

static void
tell_events(void)
{
	struct ibv_context *context = open_device();
	struct ibv_async_event event;

	tell("watching");
	while (ibv_get_async_event(context, &event) == 0) {
		tell("%s", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static void
fill_with_qps(void)
{
	struct end end = open_end();
	struct ibv_qp_init_attr attr = {
		.send_cq = end.cq, .recv_cq = end.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	int count = 1;

	while (count < 1000 && ibv_create_qp(end.pd, &attr) != NULL)
		count++;
	tell("%d", count);
	await_test();
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"serve", serve},
					  {"use", use},
					  {"connect-in-vain", connect_in_vain},
					  {"events", tell_events},
					  {"qps", fill_with_qps}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
