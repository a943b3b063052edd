/* SPDX-License-Identifier: BSD-3-Clause */

/* A program on the drop-in libraries, which does one of the things that the system tests ask. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "verbs/objects.h"

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%d: %s: %m\n", __LINE__, #condition), exit(1)))
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define SIZE 70000

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;

/* One QP, connected to itself. */
static void
open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct uroce_endpoint self;

	REQUIRE(list[0] != NULL && (context = ibv_open_device(list[0])) != NULL);
	ibv_free_device_list(list);
	REQUIRE((pd = ibv_alloc_pd(context)) != NULL &&
		(cq = ibv_create_cq(context, 64, NULL, NULL, 0)) != NULL);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
							  .recv_cq = cq,
							  .qp_type = IBV_QPT_RC,
							  .cap = {16, 16, 1, 1, 0},
							  .sq_sig_all = 1});
	REQUIRE(qp != NULL && uroce_query_endpoint(qp, 0, &self) == 0 &&
		uroce_connect_qp(qp, &self, &self) == 0);
}

static enum ibv_wc_status
write_between(const struct ibv_mr *from, const struct ibv_mr *to)
{
	struct ibv_sge sge = {(uintptr_t)from->addr, SIZE, from->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge,
				 .num_sge = 1,
				 .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {(uintptr_t)to->addr, to->rkey}},
			   *bad;
	struct ibv_wc wc;
	int count;

	REQUIRE(ibv_post_send(qp, &wr, &bad) == 0);
	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		;
	return count == 1 ? wc.status : IBV_WC_FATAL_ERR;
}

/*
 * From the heap to the stack, to static memory, to a mapped file; and then to memory that has gone.
 */
static void
memories(void)
{
	static uint8_t fixed[SIZE];
	uint8_t stack[SIZE], *heap = malloc(SIZE);
	FILE *file = tmpfile();
	struct ibv_async_event event;
	struct ibv_mr *mrs[4];

	REQUIRE(heap != NULL && file != NULL && ftruncate(fileno(file), SIZE) == 0);
	uint8_t *places[] = {heap, stack, fixed,
			     mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0)};

	open_device();
	for (int i = 0; i < SIZE; i++)
		heap[i] = i % 251 + getpid();
	for (int i = 0; i < 4; i++) {
		REQUIRE((mrs[i] = ibv_reg_mr(pd, places[i], SIZE, RIGHTS)) != NULL);
		REQUIRE(i == 0 || write_between(mrs[i - 1], mrs[i]) == IBV_WC_SUCCESS);
	}
	REQUIRE(fread(stack, SIZE, 1, file) == 1 && memcmp(stack, heap, SIZE) == 0 &&
		fclose(file) == 0);
	munmap(places[3], SIZE);
	/* The QP is its own responder, so its failure there flushes the request. */
	REQUIRE(write_between(mrs[0], mrs[3]) == IBV_WC_WR_FLUSH_ERR);
	REQUIRE(ibv_get_async_event(context, &event) == 0 &&
		event.event_type == IBV_EVENT_QP_FATAL);
	REQUIRE(ibv_close_device(context) == 0);
	free(heap);
}

/* Shared pages, before and after ordinary ones; and those again where shared ones have been. */
static void
shared(void)
{
	static uint8_t ordinary[SIZE];
	uint8_t *blocks[2];
	int count = 2;

	open_device();
	for (int i = 0; i < 2; i++)
		REQUIRE((blocks[i] = uroce_alloc(context, SIZE)) != NULL);
	struct ibv_mr *first = ibv_reg_mr(pd, blocks[0], SIZE, RIGHTS),
		      *middle = ibv_reg_mr(pd, ordinary, SIZE, RIGHTS),
		      *last = ibv_reg_mr(pd, blocks[1], SIZE, RIGHTS);

	for (int i = 0; i < SIZE; i++)
		blocks[0][i] = i % 251;
	/* No copy by system call could write to these pages. */
	REQUIRE(mprotect(blocks[1], SIZE, PROT_READ) == 0);
	REQUIRE(write_between(first, middle) == 0 && write_between(middle, last) == 0);
	REQUIRE(memcmp(blocks[0], blocks[1], SIZE) == 0 &&
		uroce_free(context, blocks[1], SIZE) == 0);
	REQUIRE(mmap(blocks[1], SIZE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == blocks[1]);
	REQUIRE(write_between(first, last) == 0 && memcmp(blocks[0], blocks[1], SIZE) == 0);
	while (uroce_alloc(context, 1) != NULL)
		count++;
	REQUIRE(count == 65 && errno == ENOMEM);
}

static void
forks(void)
{
	static uint8_t bytes[2][SIZE] = {{1}};
	int status;

	open_device();
	struct ibv_mr *from = ibv_reg_mr(pd, bytes[0], SIZE, RIGHTS),
		      *to = ibv_reg_mr(pd, bytes[1], SIZE, RIGHTS);

	struct ibv_wc wc;

	/* A completion that the child's cleaning up must leave alone. */
	REQUIRE(ibv_post_send(qp, &(struct ibv_send_wr){.wr_id = 7},
			      &(struct ibv_send_wr *){NULL}) == 0);
	while (uroce_ring_count(&uroce_user_cq(cq)->ring) == 0)
		sched_yield();
	if (fork() == 0) {
		REQUIRE(ibv_alloc_pd(context) == NULL && ibv_destroy_qp(qp) == 0 &&
			ibv_close_device(context) == 0);
		memories();
		_exit(0);
	}
	REQUIRE(wait(&status) > 0 && status == 0);
	REQUIRE(uroce_user_cq(cq)->ring.shared->head == 0 && ibv_poll_cq(cq, 1, &wc) == 1 &&
		wc.wr_id == 7);
	REQUIRE(write_between(from, to) == IBV_WC_SUCCESS && bytes[1][0] == 1);
}

/* Leaves WRITEs under way to an address that the next program maps too. */
static void
execs(void)
{
	const size_t size = 64 << 20;
	uint8_t *bytes = mmap((void *)(UINT64_C(1) << 32), 2 * size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	struct ibv_send_wr *bad;
	struct ibv_mr *mr;

	REQUIRE(bytes != MAP_FAILED);
	memset(bytes, 1, size);
	if (getenv("EXECUTED") != NULL) {
		usleep(300000);
		REQUIRE(memchr(bytes + size, 1, size) == NULL);
		return;
	}
	open_device();
	REQUIRE((mr = ibv_reg_mr(pd, bytes, 2 * size, RIGHTS)) != NULL &&
		setenv("EXECUTED", "", 1) == 0);
	/* The daemon would otherwise see the end at once, and the chance would be small. */
	for (int fd = 3; fd < 100; fd++)
		fcntl(fd, F_SETFD, 0);
	struct ibv_send_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)bytes, size, mr->lkey},
				 .num_sge = 1,
				 .opcode = IBV_WR_RDMA_WRITE,
				 .wr.rdma = {(uintptr_t)bytes + size, mr->rkey}};

	/* Its first packet comes long after the new program has started, as an RNR wait ends. */
	REQUIRE(ibv_modify_qp(qp, &(struct ibv_qp_attr){.min_rnr_timer = 27},
			      IBV_QP_MIN_RNR_TIMER) == 0);
	REQUIRE(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND, .next = &wr},
			      &bad) == 0);
	usleep(20000);
	REQUIRE(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL}) == 0);
	REQUIRE(execlp("client", "client", "execs", NULL) == 0);
}

static void *
after_the_leader(void *leader)
{
	static uint8_t bytes[SIZE];
	struct ibv_mr *mr;

	pthread_join(*(pthread_t *)leader, NULL);
	usleep(50000);
	REQUIRE((mr = ibv_reg_mr(pd, bytes, SIZE, RIGHTS)) != NULL && write_between(mr, mr) == 0);
	memories();
	return NULL;
}

static void
leaderless(void)
{
	static pthread_t leader, other;

	open_device();
	leader = pthread_self();
	REQUIRE(pthread_create(&other, NULL, after_the_leader, &leader) == 0);
	pthread_exit(NULL);
}

static void
crowded(void)
{
	open_device();
	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
	while (dup(0) >= 0)
		;
	REQUIRE(ibv_create_comp_channel(context) == NULL && errno == EMFILE);
	close(63);
	REQUIRE(ibv_create_comp_channel(context) != NULL);
}

static void
arms_while_polling(void)
{
	struct ibv_cq_ex *ex;

	open_device();
	REQUIRE((ex = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 4})) != NULL);
	cq = ibv_cq_ex_to_cq(ex);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
							  .recv_cq = cq,
							  .qp_type = IBV_QPT_RC,
							  .cap = {1, 1, 1, 1, 0}});
	REQUIRE(qp != NULL && ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
					    IBV_QP_STATE) == 0);
	REQUIRE(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL}) == 0);
	while (ibv_start_poll(ex, &(struct ibv_poll_cq_attr){0}) == ENOENT)
		;
	REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
	ibv_end_poll(ex);
}

static void
outlive(void)
{
	static uint8_t bytes[SIZE];
	struct ibv_async_event event;

	open_device();
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, SIZE, RIGHTS);

	puts("running");
	fflush(stdout);
	while (write_between(mr, mr) == IBV_WC_SUCCESS)
		;
	REQUIRE(ibv_get_async_event(context, &event) == 0 &&
		event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	REQUIRE(ibv_alloc_pd(context) == NULL && errno == EIO && ibv_destroy_qp(qp) == 0 &&
		ibv_close_device(context) == 0);
}

static void
scribble(void *bytes, size_t len)
{
	for (uint8_t *at = bytes; len-- > 0; at++)
		*at = random() % 2 ? random() % 4 : random();
}

static volatile sig_atomic_t told_to_stop;

static void
stop(int number)
{
	told_to_stop = true;
}

/* Tells the test that the job is under way. It is to go on until SIGUSR1. */
static void
announce(const char *word)
{
	REQUIRE(signal(SIGUSR1, stop) != SIG_ERR && puts(word) >= 0 && fflush(stdout) == 0);
}

/*
 * Rubbish in every ring and command, with the QP numbers around its own, which are other clients'.
 */
static void
rubbish(void)
{
	announce("raving");
	for (int round = 0; round < 100 || !told_to_stop; round++) {
		open_device();
		const struct uroce_ring *rings[] = {&uroce_user_qp(qp)->sq, &uroce_user_qp(qp)->rq,
						    &uroce_user_cq(cq)->ring};
		struct uroce_ring *doorbells = &uroce_user_context(context)->doorbells;
		struct uroce_command command;
		struct uroce_reply reply;

		for (int i = 0; i < 3; i++)
			scribble(rings[i]->shared,
				 uroce_ring_bytes(rings[i]->capacity, rings[i]->stride));
		rings[0]->shared->tail = round % 20;
		for (uint32_t i = 0; i < 200; i++)
			*(uint32_t *)uroce_ring_entry(doorbells, doorbells->index++) =
				qp->qp_num - i;
		uroce_ring_publish(doorbells);
		for (uint32_t i = 0; i < 200; i++) {
			REQUIRE(uroce_call(context,
					   &(struct uroce_command){.op = UROCE_CMD_DESTROY,
								   .handle = qp->qp_num - 1 - i},
					   &reply) == EINVAL);
			scribble(&command, sizeof(command));
			command.op = UROCE_CMD_QUERY_PORT + random() % UROCE_CMD_OPS;
			command.handle = i % 2 ? qp->qp_num - random() % 4 : random() % 5;
			command.pd = pd->handle;
			if (uroce_call(context, &command, &reply) == 0 && reply.fd >= 0)
				close(reply.fd);
		}
		ibv_close_device(context);
	}
}

/* Opens a context, and writes its QP's number all over its doorbell ring. */
static struct uroce_ring *
prepare_doorbells(void)
{
	struct uroce_ring *doorbells;

	open_device();
	doorbells = &uroce_user_context(context)->doorbells;
	for (uint32_t i = 0; i < doorbells->capacity; i++)
		*(uint32_t *)uroce_ring_entry(doorbells, i) = qp->qp_num;
	return doorbells;
}

static void
fill_doorbells(struct uroce_ring *doorbells)
{
	doorbells->index = doorbells->shared->head + doorbells->capacity;
	uroce_ring_publish(doorbells);
}

static void
rings_endlessly(void)
{
	struct uroce_ring *doorbells = prepare_doorbells();

	fill_doorbells(doorbells);
	announce("ringing");
	for (; !told_to_stop; usleep(100))
		fill_doorbells(doorbells);
}

/*
 * Another context's WRITE must not wait for a full ring to be emptied. Its payload is that ring's
 * head, and so shows how far the daemon had come. It may be late if this program loses its CPU.
 */
static void
overtakes_doorbells(void)
{
	static struct uroce_ring_shared seen[SIZE / sizeof(struct uroce_ring_shared) + 1];
	struct uroce_ring *doorbells = prepare_doorbells();
	int overtaken = 0;

	open_device();
	struct ibv_mr *from = ibv_reg_mr(pd, doorbells->shared, SIZE, 0),
		      *to = ibv_reg_mr(pd, seen, SIZE, RIGHTS);

	REQUIRE(from != NULL && to != NULL);
	for (int round = 0; round < 20; round++) {
		fill_doorbells(doorbells);
		REQUIRE(write_between(from, to) == IBV_WC_SUCCESS);
		overtaken += seen->head != doorbells->index;
		while (doorbells->shared->head != doorbells->index)
			REQUIRE(write_between(to, to) == IBV_WC_SUCCESS);
	}
	REQUIRE(overtaken >= 10);
}

static void
quotas(void)
{
	int count = 1;

	open_device();
	while (ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
							    .recv_cq = cq,
							    .qp_type = IBV_QPT_UD}) != NULL)
		count++;
	printf("%d QPs\n", errno == ENOMEM ? count : -1);
	for (count = 0; ibv_create_comp_channel(context) != NULL;)
		count++;
	printf("%d channels\n", count);
	for (count = 0; ibv_create_cq(context, 1 << 20, NULL, NULL, 0) != NULL;)
		count++;
	printf("%d large CQs\n", count);
}

static struct rdma_cm_id *
await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	REQUIRE(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void
give_qp(struct rdma_cm_id *id)
{
	REQUIRE(rdma_create_qp(id, NULL,
			       &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC,
							  .cap = {4, 4, 1, 1, 0}}) == 0);
}

static void
connections(void)
{
	struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
	struct rdma_event_channel *ours = rdma_create_event_channel(),
				  *theirs = rdma_create_event_channel();
	struct rdma_cm_id *listener, *client, *server;

	REQUIRE(theirs != NULL && rdma_create_id(theirs, &listener, NULL, RDMA_PS_TCP) == 0);
	REQUIRE(rdma_bind_addr(listener, (struct sockaddr *)&address) == 0 &&
		rdma_listen(listener, 1) == 0);
	for (int i = 0; i < 5000; i++) {
		REQUIRE(rdma_create_id(ours, &client, NULL, RDMA_PS_TCP) == 0 &&
			rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 1) == 0);
		REQUIRE(rdma_resolve_route(await(ours, RDMA_CM_EVENT_ADDR_RESOLVED), 1) == 0);
		give_qp(await(ours, RDMA_CM_EVENT_ROUTE_RESOLVED));
		REQUIRE(rdma_connect(client, NULL) == 0);
		give_qp(server = await(theirs, RDMA_CM_EVENT_CONNECT_REQUEST));
		REQUIRE(rdma_accept(server, NULL) == 0 &&
			rdma_disconnect(await(ours, RDMA_CM_EVENT_ESTABLISHED)) == 0);
		await(theirs, RDMA_CM_EVENT_ESTABLISHED);
		rdma_destroy_ep(await(theirs, RDMA_CM_EVENT_DISCONNECTED));
		rdma_destroy_ep(await(ours, RDMA_CM_EVENT_DISCONNECTED));
	}
}

/* NULL if the address is taken. */
static struct rdma_cm_id *
bound(const char *host, const char *port, int option)
{
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;
	int result;

	REQUIRE(rdma_getaddrinfo(host, port, &(struct rdma_addrinfo){.ai_flags = RAI_PASSIVE},
				 &info) == 0 &&
		rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
	REQUIRE(option == 0 ||
		rdma_set_option(id, RDMA_OPTION_ID, option, &(int){1}, sizeof(int)) == 0);
	result = rdma_bind_addr(id, info->ai_src_addr);
	REQUIRE(result == 0 || errno == EADDRINUSE);
	rdma_freeaddrinfo(info);
	return result == 0 ? id : NULL;
}

static void
addresses(void)
{
	struct rdma_cm_id *sharer;

	REQUIRE(bound("0.0.0.0", "1", 0) && !bound("127.0.0.1", "1", 0) && !bound("::", "1", 0));
	REQUIRE(bound("::", "1", RDMA_OPTION_ID_AFONLY) && !bound("::1", "1", 0));
	REQUIRE(bound("::1", "2", RDMA_OPTION_ID_REUSEADDR) && !bound("::1", "2", 0));
	REQUIRE((sharer = bound("::1", "2", RDMA_OPTION_ID_REUSEADDR)) &&
		rdma_listen(sharer, 1) != 0);
}

static void
datagram_listener(void)
{
	struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *client, *server;

	REQUIRE(rdma_create_id(NULL, &listener, NULL, RDMA_PS_UDP) == 0 &&
		rdma_bind_addr(listener, (struct sockaddr *)&address) == 0 &&
		rdma_listen(listener, 1) == 0);
	REQUIRE(rdma_create_id(channel, &client, NULL, RDMA_PS_UDP) == 0 &&
		rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 1) == 0);
	REQUIRE(rdma_connect(client, NULL) == 0 && rdma_get_request(listener, &server) == 0);
	REQUIRE(rdma_accept(server, NULL) == 0 && rdma_destroy_id(listener) == 0);
}

/* Prints each event of the port, with its state and MTU. */
static void
port_events(void)
{
	struct ibv_async_event event = {.event_type = IBV_EVENT_PORT_ACTIVE};
	struct ibv_port_attr port;

	open_device();
	do {
		REQUIRE(ibv_query_port(context, 1, &port) == 0);
		if (event.event_type != IBV_EVENT_GID_CHANGE)
			printf("%s %d %d\n",
			       event.event_type == IBV_EVENT_PORT_ACTIVE ? "active" : "down",
			       port.state, 128 << port.active_mtu);
		fflush(stdout);
		ibv_ack_async_event(&event);
	} while (ibv_get_async_event(context, &event) == 0 && event.element.port_num == 1);
}

static void
counters(void)
{
	const char *name;
	uint64_t value;

	open_device();
	for (unsigned int i = 0; (name = uroce_counter_name(i, NULL)) != NULL; i++) {
		REQUIRE(uroce_query_counter(context, name, &value) == 0);
		printf("%s %llu\n", name, (unsigned long long)value);
	}
}

int
main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} jobs[] = {
		{"memories", memories},
		{"forks", forks},
		{"outlive", outlive},
		{"rubbish", rubbish},
		{"rings_endlessly", rings_endlessly},
		{"overtakes_doorbells", overtakes_doorbells},
		{"quotas", quotas},
		{"connections", connections},
		{"counters", counters},
		{"port_events", port_events},
		{"shared", shared},
		{"execs", execs},
		{"leaderless", leaderless},
		{"crowded", crowded},
		{"arms_while_polling", arms_while_polling},
		{"addresses", addresses},
		{"datagram_listener", datagram_listener},
	};

	for (size_t i = 0; argc == 2 && i < UROCE_DIM(jobs); i++) {
		if (strcmp(argv[1], jobs[i].name) == 0) {
			jobs[i].run();
			return 0;
		}
	}
	return 2;
}
