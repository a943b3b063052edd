/* SPDX-License-Identifier: BSD-3-Clause */

/* An engine's start and end. */
#include "program/engine.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/random.h"
#include "verbs/cancel.h"
#include "verbs/ipc_client.h"
#include "wire/lab.h"

#define SIGNALS_BYTES (UROCE_SHM_LANES * sizeof(struct uroce_shm_signal))
#define FLUSH_NAP_US 50
#define FLUSH_LIMIT_NS UROCE_SECOND
#define LINGER_NAP_US 1000
#define LINGER_LIMIT_NS (30 * UROCE_SECOND) /* with no progress */

static LIST_HEAD(, uroce_program) engines;
static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;

static int
resolve_nothing(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
		uint8_t mac[UROCE_MAC_LEN])
{
	return uroce_route_refuse_remote(dest);
}

static bool
receive_first(struct uroce_program *engine, struct uroce_lane_notice *notice, struct uroce_fds *fds)
{
	if (uroce_message_receive(engine->socket.fd, notice, sizeof(*notice), fds))
		return true;
	uroce_set_error(errno, "cannot start the engine: %s",
			errno == EMFILE ? UROCE_REASON_NO_DESCRIPTOR : strerror(errno));
	return false;
}

/* Stores the notice that gives the lane its number. Returns 0, or an errno with a reason. */
static int
join_device(struct uroce_program *engine, struct uroce_lane_notice *notice)
{
	struct uroce_handshake handshake = {.kind = UROCE_HANDSHAKE_LANE,
					    .device = engine->offer.number,
					    .run = uroce_ipc_current_run()};
	int socket = uroce_ipc_connect(&handshake, NULL, NULL, NULL);
	struct uroce_fds fds;

	if (socket < 0)
		return errno;
	engine->socket = uroce_descriptor_adopt(socket);
	if (!receive_first(engine, notice, &fds))
		return errno;
	engine->device_page = uroce_program_map(fds.fd[0], sizeof(*engine->device_page), false);
	engine->signals = uroce_program_map(fds.fd[1], SIGNALS_BYTES, true);
	uroce_fds_close(&fds);
	if (!receive_first(engine, notice, &fds))
		return errno;
	engine->page = uroce_program_map(fds.fd[0], sizeof(*engine->page), true);
	close(fds.fd[0]);
	engine->daemon_wake = uroce_descriptor_adopt(fds.fd[1]);
	uroce_program_open_spare(engine);
	if (engine->device_page == NULL || engine->signals == NULL || engine->page == NULL)
		return uroce_fail(ENOMEM, "cannot map the memory that the engine shares");
	return 0;
}

static int
create_lane(struct uroce_program *engine, const struct uroce_lane_notice *notice)
{
	const struct uroce_device_page *device_page = engine->device_page;
	struct uroce_impairment_conf impairment = device_page->impairment;
	struct uroce_device_conf conf = device_page->conf;

	conf.random = uroce_system_random;
	conf.resolve = resolve_nothing;
	if (conf.lab_hosts != 0) {
		conf.addresses[0] =
			uroce_lab_address(conf.number, device_page->directory.hosts[notice->value]);
		uroce_gid_derive_mac(&conf.addresses[0].gid, conf.mac);
	}
	if (uroce_tuning_choose_cc(&conf.tuning, device_page->cc) != 0 ||
	    (engine->guard = uroce_guard_open()) == NULL ||
	    (engine->device = uroce_device_create(&conf)) == NULL)
		return errno;
	engine->lane = engine->device->lanes;
	engine->lane->qpn_blocks = &engine->qpn_blocks;
	engine->qpn_blocks.next = conf.random(NULL) % UROCE_QPN_BLOCK;
	impairment.seed += notice->value;
	uroce_shm_loop_init(&engine->shm, engine->lane, &impairment);
	uroce_shm_wire_init(&engine->shm.wire, engine->lane, notice->value, &device_page->directory,
			    engine->signals, &uroce_program_hooks);
	if (conf.network == UROCE_NETWORK_INFINIBAND)
		engine->shm.wire.sent_to = engine->page->sent_to;
	if (conf.network == UROCE_NETWORK_IWARP &&
	    (engine->tcp = uroce_tcp_open(engine->lane)) == NULL)
		return errno;
	uroce_program_watch_init(engine);
	engine->quota = (struct uroce_quota){&engine->resources, notice->is_privileged};
	for (unsigned int i = 0; i < UROCE_RESOURCES; i++)
		engine->resources.limit[i] = INT64_MAX;
	return 0;
}

/* The thread takes none of the program's signals. */
static bool
start_thread(pthread_t *thread, void *(*routine)(void *), void *arg, const char *name)
{
	sigset_t all, before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, NULL, routine, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error == 0)
		pthread_setname_np(*thread, name);
	else
		uroce_set_error(error, "cannot start the engine's thread: %s", strerror(error));
	return error == 0;
}

static int
start(struct uroce_program *engine)
{
	struct uroce_lane_notice notice = {0};

	if (join_device(engine, &notice) != 0 || create_lane(engine, &notice) != 0)
		return errno;
	engine->has_progress_thread =
		start_thread(&engine->progress_thread, uroce_program_run_progress, engine,
			     UROCE_THREAD_PREFIX "progress");
	engine->has_control_thread =
		engine->has_progress_thread &&
		start_thread(&engine->control_thread, uroce_program_run_control, engine,
			     UROCE_THREAD_PREFIX "control");
	return engine->has_control_thread ? 0 : errno;
}

static void
close_descriptors(struct uroce_program *engine)
{
	/* All eventfds have one inode. If the program has closed the socket, assume this too. */
	if (uroce_descriptor_is_ours(&engine->socket))
		uroce_descriptor_close(&engine->daemon_wake);
	uroce_descriptor_close(&engine->spare);
	uroce_descriptor_close(&engine->socket);
}

static void
stop_threads(struct uroce_program *engine)
{
	engine->stopping = true;
	if (engine->has_progress_thread) {
		uroce_program_wake(engine);
		pthread_join(engine->progress_thread, NULL);
	}
	if (uroce_descriptor_is_ours(&engine->socket))
		shutdown(engine->socket.fd, SHUT_RDWR);
	/* The control thread may itself be closing the last context, through exit(). */
	if (engine->has_control_thread && !pthread_equal(engine->control_thread, pthread_self()))
		pthread_join(engine->control_thread, NULL);
}

static void
unmap(const void *memory, size_t size)
{
	if (memory != NULL)
		munmap((void *)memory, size);
}

/* It may have been started only in part. */
static void
destroy(struct uroce_program *engine)
{
	stop_threads(engine);
	if (engine->tcp != NULL)
		uroce_tcp_close(engine->tcp);
	if (engine->device != NULL) {
		uroce_loop_set_capture(&engine->shm.loop, UROCE_CAPTURE_RING, NULL);
		uroce_shm_wire_unlink_all(&engine->shm.wire);
		uroce_shm_loop_fini(&engine->shm);
		uroce_device_destroy(engine->device);
	}
	if (engine->guard != NULL)
		uroce_guard_close(engine->guard);
	unmap(engine->device_page, sizeof(*engine->device_page));
	unmap(engine->signals, SIGNALS_BYTES);
	unmap(engine->page, sizeof(*engine->page));
	close_descriptors(engine);
	free(engine);
}

static struct uroce_program *
create(const struct uroce_device_offer *offer)
{
	struct uroce_program *engine =
		aligned_alloc(alignof(struct uroce_program), sizeof(*engine));
	struct uroce_failure failure;

	if (engine == NULL)
		return uroce_fail_null(ENOMEM, "no memory for an engine");
	memset(engine, 0, sizeof(*engine));
	engine->offer = *offer;
	engine->socket.fd = engine->daemon_wake.fd = engine->spare.fd = -1;
	pthread_mutex_init(&engine->lock, NULL);
	pthread_mutex_init(&engine->request_lock, NULL);
	sem_init(&engine->replied, false, 0);
	uroce_failure_keep(&failure, start(engine));
	if (failure.error == 0) {
		LIST_INSERT_HEAD(&engines, engine, link);
		return engine;
	}
	destroy(engine);
	uroce_failure_raise(&failure);
	return NULL;
}

struct uroce_program *
uroce_program_get(const struct uroce_device_offer *offer)
{
	struct uroce_program *engine;

	pthread_mutex_lock(&engines_lock);
	LIST_FOREACH(engine, &engines, link)
		if (engine->offer.instance == offer->instance && !engine->is_dead &&
		    uroce_descriptor_is_ours(&engine->socket))
			break;
	if (engine != NULL || (engine = create(offer)) != NULL)
		engine->users++;
	pthread_mutex_unlock(&engines_lock);
	return engine;
}

/* Waits until the peers have been given what is ready to send, unless they have stopped. */
static void
flush(struct uroce_program *engine)
{
	UROCE_NO_CANCEL;
	uint64_t give_up_ns = uroce_program_now() + FLUSH_LIMIT_NS;

	for (bool more = true; more;) {
		bool worked;

		uroce_program_lock(engine);
		worked = uroce_program_pass(engine) != 0;
		more = !engine->is_dead && uroce_program_now() < give_up_ns &&
		       (uroce_loop_has_unsent(&engine->shm.loop) ||
			uroce_shm_has_unsent(&engine->shm.wire) ||
			(engine->tcp != NULL && uroce_tcp_is_closing(engine->tcp)));
		uroce_program_publish_counters(engine);
		uroce_program_unlock(engine);
		if (more && !worked)
			usleep(FLUSH_NAP_US);
	}
}

/* On iWARP a request completes before its peer has it, so the sockets must outlast their bytes. */
static void
linger(struct uroce_program *engine)
{
	UROCE_NO_CANCEL;
	uint64_t before = UINT64_MAX, give_up_ns = 0;

	while (engine->tcp != NULL && !engine->is_dead) {
		uint64_t owed;

		uroce_program_lock(engine);
		if (before == UINT64_MAX)
			uroce_tcp_note_owed(engine->tcp);
		uroce_program_pass(engine);
		owed = uroce_tcp_owed(engine->tcp);
		uroce_program_unlock(engine);
		if (owed < before)
			give_up_ns = uroce_program_now() + LINGER_LIMIT_NS;
		if (owed == 0 || uroce_program_now() > give_up_ns)
			return;
		before = owed;
		usleep(LINGER_NAP_US);
	}
}

void
uroce_program_put(struct uroce_program *engine)
{
	if (engine->is_inherited)
		return;
	flush(engine);
	pthread_mutex_lock(&engines_lock);
	if (--engine->users == 0) {
		LIST_REMOVE(engine, link);
		linger(engine);
		destroy(engine);
	}
	pthread_mutex_unlock(&engines_lock);
}

/* The child closes its copies of an iWARP lane's sockets, so their list must stand still. */
static void
before_fork(void)
{
	struct uroce_program *engine;

	pthread_mutex_lock(&engines_lock);
	LIST_FOREACH(engine, &engines, link)
		if (engine->tcp != NULL)
			uroce_program_lock(engine);
}

static void
after_fork(void)
{
	struct uroce_program *engine;

	LIST_FOREACH(engine, &engines, link)
		if (engine->tcp != NULL)
			uroce_program_unlock(engine);
	pthread_mutex_unlock(&engines_lock);
}

/*
 * The child has neither the threads nor the rings, and the lane may have been in the middle of a
 * pass. So it never touches the parent's engines again, and makes its own if it opens a context.
 */
static void
after_fork_in_child(void)
{
	UROCE_NO_CANCEL;
	struct uroce_program *engine;

	LIST_FOREACH(engine, &engines, link) {
		engine->is_inherited = true;
		engine->is_dead = true;
		close_descriptors(engine);
		if (engine->tcp != NULL)
			uroce_tcp_abandon(engine->tcp);
		uroce_guard_close(engine->guard);
	}
	LIST_INIT(&engines);
	after_fork();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/*
 * A program may exit as soon as it sees a message, and before the progress thread has sent the ACK.
 * exit() may also be called by a signal handler that has interrupted us, so no lock is waited for
 * without a limit.
 */
__attribute__((destructor)) static void
flush_at_exit(void)
{
	struct uroce_program *engine;

	if (pthread_mutex_trylock(&engines_lock) != 0)
		return;
	LIST_FOREACH(engine, &engines, link) {
		struct timespec limit;

		clock_gettime(CLOCK_REALTIME, &limit);
		limit.tv_sec++;
		engine->lock_waiters++;
		if (pthread_mutex_timedlock(&engine->lock, &limit) == 0) {
			pthread_mutex_unlock(&engine->lock);
			flush(engine);
			linger(engine);
		}
		engine->lock_waiters--;
	}
	pthread_mutex_unlock(&engines_lock);
}
