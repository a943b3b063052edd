/* SPDX-License-Identifier: BSD-3-Clause */

/* The lanes in programs: their numbers, their QP numbers and their links. */
#include "daemon/lanes.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/log.h"
#include "host/memfd.h"
#include "host/random.h"

#define SIGNALS_BYTES (UROCE_SHM_LANES * sizeof(struct uroce_shm_signal))
/*
 * The daemon's own QPs have the lower half of the numbers. The last block has the multicast QP's.
 */
#define FIRST_BLOCK (UROCE_QPN_BLOCKS / 2)
#define BLOCKS (UROCE_QPN_BLOCKS / 2 - 1)
/* A program that is stopped takes no notices. Beyond this many, it gets no new links. */
#define MAX_QUEUED_NOTICES (2 * UROCE_SHM_LANES)
#define REQUESTS_AT_ONCE 32

static bool
has_link(const struct uroce_program_lane *lane, uint16_t to)
{
	return lane->links[to / 64] >> to % 64 & 1;
}

static void
flip_link(struct uroce_program_lane *lane, uint16_t to)
{
	lane->links[to / 64] ^= UINT64_C(1) << to % 64;
}

static void
watch_for_room(const struct uroce_client *client, bool waits)
{
	epoll_ctl(client->daemon->control_epoll, EPOLL_CTL_MOD, client->socket,
		  &(struct epoll_event){EPOLLIN | (waits ? EPOLLOUT : 0), {(void *)client}});
}

static void
free_first_notice(struct uroce_program_lane *lane)
{
	struct uroce_queued_notice *queued = STAILQ_FIRST(&lane->notices);

	STAILQ_REMOVE_HEAD(&lane->notices, link);
	lane->notice_count--;
	uroce_fds_close(&queued->fds);
	free(queued);
}

/*
 * A notice that cannot pass with its descriptor goes without, and the lane then refuses the link.
 */
static bool
try_to_send(const struct uroce_program_lane *lane, const struct uroce_lane_notice *notice,
	    const struct uroce_fds *fds)
{
	int socket = lane->client->socket;

	return uroce_message_send(socket, notice, sizeof(*notice), fds) ||
	       (errno != EAGAIN && uroce_message_send(socket, notice, sizeof(*notice), NULL));
}

/* `fd` is -1, or stays the caller's to close. */
static void
notify(struct uroce_program_lane *lane, struct uroce_lane_notice notice, int fd)
{
	struct uroce_queued_notice *queued;

	if (lane->notice_count == 0 &&
	    try_to_send(lane, &notice, &(struct uroce_fds){fd >= 0, {fd}}))
		return;
	queued = lane->notice_count < 2 * MAX_QUEUED_NOTICES ? malloc(sizeof(*queued)) : NULL;
	/* A lane that missed a notice could wait for ever, so it is ended instead. */
	if (queued == NULL) {
		shutdown(lane->client->socket, SHUT_RDWR);
		return;
	}
	fd = fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	*queued = (struct uroce_queued_notice){.notice = notice, .fds = {fd >= 0, {fd}}};
	STAILQ_INSERT_TAIL(&lane->notices, queued, link);
	if (lane->notice_count++ == 0)
		watch_for_room(lane->client, true);
}

static void
send_queued_notices(struct uroce_program_lane *lane)
{
	const struct uroce_queued_notice *queued;

	if (lane->notice_count == 0)
		return;
	while ((queued = STAILQ_FIRST(&lane->notices)) != NULL &&
	       try_to_send(lane, &queued->notice, &queued->fds))
		free_first_notice(lane);
	watch_for_room(lane->client, lane->notice_count != 0);
}

static bool
is_privileged(const struct uroce_program_lane *lane)
{
	return lane->client->user->quota.is_operator;
}

static void
link_lanes(struct uroce_program_lane *lane, struct uroce_program_lane *other, int fd)
{
	flip_link(lane, other->id);
	notify(lane,
	       (struct uroce_lane_notice){UROCE_NOTICE_LINKED, other->id, is_privileged(other)},
	       fd);
}

static void
unlink_lane(struct uroce_program_lane *lane, uint16_t from)
{
	if (has_link(lane, from))
		flip_link(lane, from);
	notify(lane, (struct uroce_lane_notice){UROCE_NOTICE_UNLINKED, from}, -1);
}

/* Both lanes may ask at once. The second request then finds the link on its way. */
static void
serve_link(struct uroce_lanes *lanes, struct uroce_program_lane *lane, uint16_t id)
{
	struct uroce_program_lane *other = lanes->by_id[id];
	int fd;

	if (has_link(lane, id))
		return;
	if (other == NULL || other == lane || other->notice_count >= MAX_QUEUED_NOTICES ||
	    (fd = uroce_memfd_open(UROCE_SHM_LINK_BYTES)) < 0) {
		unlink_lane(lane, id);
		return;
	}
	link_lanes(lane, other, fd);
	link_lanes(other, lane, fd);
	close(fd);
}

static void
serve_unlink(struct uroce_lanes *lanes, struct uroce_program_lane *lane, uint16_t id)
{
	if (id != UROCE_SHM_DAEMON && has_link(lane, id))
		unlink_lane(lanes->by_id[id], lane->id);
	unlink_lane(lane, id);
}

/* Blocks go round in turn, so that each is given out again as late as possible. */
static uint32_t
take_block(struct uroce_lanes *lanes, struct uroce_program_lane *lane)
{
	uint32_t block;

	if (uroce_quota_take(lane->client->process.quota, UROCE_RES_QPN_BLOCKS, 1) != 0)
		return 0;
	do {
		lanes->last_block = (lanes->last_block + 1) % BLOCKS;
		block = FIRST_BLOCK + lanes->last_block;
	} while (lanes->block_is_taken[block]);
	lanes->block_is_taken[block] = true;
	lanes->page->directory.owners[block] = lane->id;
	lane->block_count++;
	return block;
}

void
uroce_lanes_set_multicast(struct uroce_lanes *lanes, uint16_t id, bool wants)
{
	_Atomic uint64_t *word = &lanes->page->directory.multicast[id / 64];

	if (wants)
		*word |= UINT64_C(1) << id % 64;
	else
		*word &= ~(UINT64_C(1) << id % 64);
}

struct logging {
	struct uroce_lcore *lcore;
	const struct uroce_lane_request *request;
	struct uroce_log_line line;
	bool has_line;
};

static void
compose_line(struct uroce_loop *loop, void *arg)
{
	struct logging *logging = arg;

	logging->has_line =
		uroce_log_compose_report(logging->lcore->engine_lcore, &logging->request->failed,
					 logging->request->value, &logging->line);
}

static void
log_failure(const struct uroce_program_lane *lane, struct uroce_lane_request *request)
{
	struct logging logging = {lane->client->port->lcores, request};

	if (!uroce_log_is_wanted(request->value))
		return;
	uroce_lane_adopt_report(lane, &request->failed);
	uroce_lcore_call(logging.lcore, compose_line, &logging);
	if (logging.has_line)
		uroce_log_write(&logging.line);
}

static bool
serve_request(struct uroce_lanes *lanes, struct uroce_program_lane *lane,
	      struct uroce_lane_request *request)
{
	struct uroce_lane_notice reply = {UROCE_NOTICE_REPLY, 1};

	switch (request->op) {
	case UROCE_REQUEST_LINK:
		serve_link(lanes, lane, request->value % UROCE_SHM_LANES);
		return true;
	case UROCE_REQUEST_UNLINK:
		serve_unlink(lanes, lane, request->value % UROCE_SHM_LANES);
		return true;
	case UROCE_REQUEST_LOG:
		log_failure(lane, request);
		return true;
	case UROCE_REQUEST_QPNS:
		reply.value = take_block(lanes, lane);
		break;
	case UROCE_REQUEST_MULTICAST:
		uroce_lanes_set_multicast(lanes, lane->id, request->value != 0);
		break;
	default:
		return false;
	}
	notify(lane, reply, -1);
	return true;
}

bool
uroce_lane_serve(struct uroce_client *client)
{
	struct uroce_lane_request request;

	send_queued_notices(client->lane);
	for (int i = 0; i < REQUESTS_AT_ONCE; i++) {
		if (!uroce_message_receive(client->socket, &request, sizeof(request), NULL))
			return errno == EAGAIN;
		if (!serve_request(client->port->lanes, client->lane, &request))
			return false;
	}
	return true;
}

int
uroce_lane_admit(struct uroce_client *client)
{
	struct uroce_lanes *lanes = client->port->lanes;
	struct uroce_program_lane *lane;

	/* A context that is in its program already must be able to have its lane. */
	if (lanes == NULL || (client->process.vf != NULL && client->daemon->conf->lab_hosts == 0))
		return uroce_fail(EOPNOTSUPP, UROCE_NO_LANES);
	if (uroce_quota_take(client->process.quota, UROCE_RES_LANES, 1) != 0)
		return EUSERS;
	lane = calloc(1, sizeof(*lane));
	if (lane == NULL) {
		uroce_quota_give(client->process.quota, UROCE_RES_LANES, 1);
		return uroce_fail(ENOMEM, "the daemon has no memory for another lane");
	}
	do
		lanes->last_id = lanes->last_id % (UROCE_SHM_LANES - 1) + 1;
	while (lanes->by_id[lanes->last_id] != NULL);
	lane->client = client;
	lane->id = lanes->last_id;
	STAILQ_INIT(&lane->notices);
	client->lane = lane;
	lanes->page->directory.hosts[lane->id] = client->tenant->index;
	/* An ended lane's blocks still name it, so that its last frames are known to be its own. */
	for (unsigned int block = FIRST_BLOCK; block < UROCE_QPN_BLOCKS; block++)
		if (lanes->page->directory.owners[block] == lane->id)
			lanes->page->directory.owners[block] = UROCE_SHM_DAEMON;
	return 0;
}

struct joining {
	struct uroce_program_lane *lane;
	void *link;
};

static void
join_on_lcore(struct uroce_loop *loop, void *arg)
{
	const struct joining *joining = arg;
	struct uroce_program_lane *lane = joining->lane;
	struct uroce_lanes *lanes = lane->client->port->lanes;

	uroce_shm_link(&lanes->wire, lane->id, joining->link, is_privileged(lane));
	LIST_INSERT_HEAD(&lanes->captured, lane, captured_link);
}

int
uroce_lane_welcome(struct uroce_client *client)
{
	struct uroce_lanes *lanes = client->port->lanes;
	struct uroce_program_lane *lane = client->lane;
	struct uroce_lane_notice notice = {UROCE_NOTICE_DEVICE};
	int page_fd, link_fd;
	struct joining joining = {lane, uroce_memfd_create(UROCE_SHM_LINK_BYTES, true, &link_fd)};

	if (joining.link == NULL)
		return errno;
	lane->page = uroce_memfd_create(sizeof(*lane->page), true, &page_fd);
	if (lane->page == NULL) {
		munmap(joining.link, UROCE_SHM_LINK_BYTES);
		close(link_fd);
		return ENOMEM;
	}
	uroce_shm_consumer_init(&lane->capture_ring, lane->page->capture_ring);
	uroce_lcore_call(client->port->lcores, join_on_lcore, &joining);
	uroce_message_send(client->socket, &notice, sizeof(notice),
			   &(struct uroce_fds){2, {lanes->page_fd, lanes->signals_fd}});
	notice = (struct uroce_lane_notice){UROCE_NOTICE_LANE, lane->id, is_privileged(lane)};
	uroce_message_send(client->socket, &notice, sizeof(notice),
			   &(struct uroce_fds){2, {page_fd, client->wake_fd}});
	/* The daemon checks the rights of its own contexts, so it counts as privileged. */
	flip_link(lane, UROCE_SHM_DAEMON);
	notify(lane, (struct uroce_lane_notice){UROCE_NOTICE_LINKED, UROCE_SHM_DAEMON, true},
	       link_fd);
	close(page_fd);
	close(link_fd);
	pthread_mutex_lock(&lanes->lock);
	lanes->by_id[lane->id] = lane;
	pthread_mutex_unlock(&lanes->lock);
	return 0;
}

static void
leave_on_lcore(struct uroce_loop *loop, void *arg)
{
	struct uroce_program_lane *lane = arg;
	struct uroce_lanes *lanes = lane->client->port->lanes;

	uroce_lanes_capture_all(lanes);
	if (lanes->port->subnet != NULL)
		uroce_subnet_settle_lane(lanes->port, lane);
	LIST_REMOVE(lane, captured_link);
	uroce_shm_unlink(&lanes->wire, lane->id);
}

static void
leave_device(struct uroce_lanes *lanes, struct uroce_program_lane *lane)
{
	uroce_lanes_set_multicast(lanes, lane->id, false);
	for (unsigned int id = UROCE_SHM_DAEMON + 1; id < UROCE_SHM_LANES; id++)
		if (has_link(lane, id))
			unlink_lane(lanes->by_id[id], lane->id);
	for (unsigned int block = FIRST_BLOCK; block < UROCE_QPN_BLOCKS; block++)
		if (lanes->page->directory.owners[block] == lane->id)
			lanes->block_is_taken[block] = false;
	uroce_lcore_call(lanes->port->lcores, leave_on_lcore, lane);
	pthread_mutex_lock(&lanes->lock);
	lanes->by_id[lane->id] = NULL;
	uroce_lanes_keep_counters(lanes, lane);
	pthread_mutex_unlock(&lanes->lock);
	uroce_background_unmap(lane->page, sizeof(*lane->page));
}

void
uroce_lane_end(struct uroce_client *client)
{
	struct uroce_program_lane *lane = client->lane;

	if (lane == NULL)
		return;
	if (lane->page != NULL)
		leave_device(client->port->lanes, lane);
	while (lane->notice_count != 0)
		free_first_notice(lane);
	uroce_quota_give(client->process.quota, UROCE_RES_QPN_BLOCKS, lane->block_count);
	uroce_quota_give(client->process.quota, UROCE_RES_LANES, 1);
	free(lane);
}

struct unmapping {
	struct uroce_task task;
	void *link;
};

static void
unmap_link(struct uroce_daemon *daemon, struct uroce_task *task)
{
	munmap(((struct unmapping *)task)->link, UROCE_SHM_LINK_BYTES);
	free(task);
}

static void
free_link(struct uroce_shm_wire *wire, void *memory)
{
	struct unmapping *unmapping = malloc(sizeof(*unmapping));

	if (unmapping == NULL) {
		munmap(memory, UROCE_SHM_LINK_BYTES);
		return;
	}
	*unmapping = (struct unmapping){{NULL, unmap_link}, memory};
	uroce_tasks_post(UROCE_CONTAINER_OF(wire, struct uroce_lanes, wire)->port->daemon,
			 &unmapping->task);
}

static void
describe_device(struct uroce_device_page *page, const struct uroce_loop *loop)
{
	const struct uroce_cc *cc = loop->lane->device->conf.tuning.cc;

	page->conf = loop->lane->device->conf;
	page->conf.random = NULL;
	page->conf.resolve = NULL;
	page->conf.arg = page->conf.port = NULL;
	page->conf.find_on_port = NULL;
	page->conf.tuning.cc = NULL;
	snprintf(page->cc, sizeof(page->cc), "%s", cc != NULL ? cc->name : "none");
	page->impairment = loop->impairment.conf;
}

static bool
poll_wire(struct uroce_local_link *link)
{
	return uroce_shm_poll(&((struct uroce_lanes *)link)->wire);
}

static unsigned int
receive_from_wire(struct uroce_local_link *link, struct uroce_frame *frames, unsigned int room)
{
	return uroce_shm_receive(&((struct uroce_lanes *)link)->wire, frames, room);
}

static void
send_to_wire(struct uroce_local_link *link, const struct uroce_frame *frames, unsigned int count)
{
	uroce_shm_send(&((struct uroce_lanes *)link)->wire, frames, count);
}

int
uroce_lanes_open(struct uroce_daemon_port *port)
{
	static const struct uroce_shm_hooks hooks = {.free_link = free_link};
	struct uroce_engine *engine = port->engine;
	struct uroce_loop *loop = &engine->lcores[0].loop;
	struct uroce_lanes *lanes;

	if (engine->port->driver != &uroce_driver_local || engine->lcore_count != 1 ||
	    engine->device->conf.qos.has_classes)
		return 0;
	lanes = calloc(1, sizeof(*lanes));
	if (lanes == NULL ||
	    (lanes->page = uroce_memfd_create(sizeof(*lanes->page), false, &lanes->page_fd)) ==
		    NULL ||
	    (lanes->signals = uroce_memfd_create(SIGNALS_BYTES, true, &lanes->signals_fd)) ==
		    NULL) {
		free(lanes);
		return uroce_fail(errno, "cannot prepare the daemon: %s", strerror(errno));
	}
	lanes->link = (struct uroce_local_link){poll_wire, receive_from_wire, send_to_wire};
	lanes->port = port;
	lanes->last_block = uroce_system_random(NULL) % BLOCKS;
	pthread_mutex_init(&lanes->lock, NULL);
	describe_device(lanes->page, loop);
	for (; lanes->own_blocks.count < FIRST_BLOCK; lanes->own_blocks.count++)
		lanes->own_blocks.blocks[lanes->own_blocks.count] = lanes->own_blocks.count;
	lanes->own_blocks.next = uroce_system_random(NULL);
	loop->lane->qpn_blocks = &lanes->own_blocks;
	uroce_shm_wire_init(&lanes->wire, loop->lane, UROCE_SHM_DAEMON, &lanes->page->directory,
			    lanes->signals, &hooks);
	uroce_local_port_attach(engine->port, &lanes->link);
	loop->routes |= UROCE_ROUTE_WIRE;
	uroce_lanes_watch_init(lanes);
	/* Each port's tables could hold this many, so none can overflow. */
	port->daemon->resources.limit[UROCE_RES_LANES] = UROCE_SHM_LANES - 1;
	port->daemon->resources.limit[UROCE_RES_QPN_BLOCKS] = BLOCKS;
	port->lanes = lanes;
	return 0;
}

void
uroce_lanes_close(struct uroce_daemon_port *port)
{
	struct uroce_lanes *lanes = port->lanes;

	if (lanes == NULL)
		return;
	munmap(lanes->page, sizeof(*lanes->page));
	munmap(lanes->signals, SIGNALS_BYTES);
	close(lanes->page_fd);
	close(lanes->signals_fd);
	free(lanes);
}
