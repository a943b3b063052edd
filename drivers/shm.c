/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * shm:NAME[,queues=N], the shared-memory wire between two processes. Either may start first. They
 * meet on an abstract socket, over which one passes the other a link for each queue. The socket
 * then only tells each of the other's end.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "drivers/abstract_socket.h"
#include "drivers/port.h"
#include "host/memfd.h"
#include "shm/wire.h"
#include "verbs/ipc.h"

#define RETRY_MS 2
#define HANDSHAKE_MS 5000
/* After the peer's end, its last frames can still be received for this long. */
#define DRAIN_MS 10
#define FOR_EVER (-1)

struct hello {
	char release[UROCE_RELEASE_SIZE];
	uint32_t queues;
};

struct shm {
	struct uroce_port *port;
	char name[UROCE_PORT_SOCKET_NAME];
	int stop; /* an eventfd */
	atomic_bool stopping;
	pthread_t thread;
	/* The lcores' while the link is up, and otherwise the thread's. */
	struct queue {
		alignas(RTE_CACHE_LINE_SIZE) struct uroce_shm_producer tx;
		struct uroce_shm_cursor rx;
		bool is_broken;
	} queues[UROCE_MAX_LANES];
};

static struct queue *
queue_of(const struct uroce_port *port, uint16_t index)
{
	return &((struct shm *)port->state)->queues[index];
}

static uint16_t
shm_receive(struct uroce_port *port, uint16_t index, struct rte_mbuf **mbufs, uint16_t room)
{
	struct queue *queue = queue_of(port, index);
	uint16_t count = 0;

	if (!uroce_shm_has_record(&queue->rx) || unlikely(queue->is_broken))
		return 0;
	uroce_shm_prefetch(&queue->rx);
	do {
		struct rte_mbuf *mbuf = rte_mbuf_raw_alloc(port->pool);
		int len;

		if (unlikely(mbuf == NULL))
			break;
		/* The engine reads no other fields of an mbuf that it has received. */
		mbuf->data_off = RTE_PKTMBUF_HEADROOM;
		mbuf->ol_flags = 0;
		len = uroce_shm_get(&queue->rx, rte_pktmbuf_mtod(mbuf, uint8_t *),
				    UROCE_SHM_MAX_RECORD);
		if (unlikely(len <= 0)) {
			rte_mbuf_raw_free(mbuf);
			port->rx_discards++;
			queue->is_broken = true;
			break;
		}
		mbuf->pkt_len = mbuf->data_len = len;
		mbufs[count++] = mbuf;
	} while (count < room && uroce_shm_has_record(&queue->rx));
	uroce_shm_release(&queue->rx);
	uroce_shm_prepare_to_put(&queue->tx);
	return count;
}

static uint16_t
shm_transmit(struct uroce_port *port, uint16_t index, struct rte_mbuf **mbufs, uint16_t count)
{
	struct uroce_shm_producer *tx = &queue_of(port, index)->tx;
	uint16_t sent = 0;

	for (; sent < count; sent++) {
		uint32_t len = mbufs[sent]->data_len;

		if (unlikely(len == 0 || len > UROCE_SHM_MAX_RECORD))
			port->tx_errors++;
		else if (!uroce_shm_put(tx, rte_pktmbuf_mtod(mbufs[sent], uint8_t *), len))
			break;
	}
	uroce_shm_publish(tx);
	/* The engine's mbufs are plain ones of the port's pool. */
	rte_mempool_put_bulk(port->pool, (void **)mbufs, sent);
	return sent;
}

static bool
shm_has_unconsumed(struct uroce_port *port, uint16_t index, uint32_t *consumed)
{
	const struct uroce_shm_producer *tx = &queue_of(port, index)->tx;
	uint64_t position = uroce_shm_consumed(tx);

	*consumed = position / UROCE_CACHE_LINE;
	return position != tx->at.position;
}

/* The port's own two counters are all that there is. */
static void
shm_count(struct uroce_port *port, struct uroce_port_counters *counters)
{
}

/* Returns whether `fd`, which may be -1, has input. It returns false at once if we are stopping. */
static bool
await(struct shm *shm, int fd, int timeout_ms)
{
	struct pollfd fds[] = {{shm->stop, POLLIN, 0}, {fd, POLLIN, 0}};

	return poll(fds, RTE_DIM(fds), timeout_ms) > 0 && !shm->stopping && fds[1].revents != 0;
}

/* Connects to the peer, or else waits for it to connect. Returns -1 if neither has worked. */
static int
meet(struct shm *shm, bool *is_first)
{
	int peer = uroce_abstract_socket_open(shm->name, false), listener;

	*is_first = peer < 0;
	if (peer < 0 && (listener = uroce_abstract_socket_open(shm->name, true)) >= 0) {
		if (await(shm, listener, FOR_EVER))
			peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		close(listener);
	}
	return uroce_abstract_socket_check_user(peer);
}

/* Each side says hello, and the first one's passes the memory. Returns that, or MAP_FAILED. */
static void *
shake_hands(struct shm *shm, int peer, bool is_first, size_t size)
{
	const struct hello ours = {UROCE_VERSION, shm->port->queues};
	struct uroce_fds own = {0}, given = {0};
	const struct uroce_fds *link = is_first ? &own : &given;
	void *memory = MAP_FAILED;
	struct hello theirs;
	struct stat status;

	own.count = is_first && (own.fd[0] = uroce_memfd_open(size)) >= 0;
	if (uroce_message_send(peer, &ours, sizeof(ours), &own) && await(shm, peer, HANDSHAKE_MS) &&
	    uroce_message_receive(peer, &theirs, sizeof(theirs), &given) &&
	    memcmp(&ours, &theirs, sizeof(ours)) == 0 && link->count == 1 &&
	    fstat(link->fd[0], &status) == 0 && (size_t)status.st_size == size)
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
			      link->fd[0], 0);
	uroce_fds_close(&own);
	uroce_fds_close(&given);
	return memory;
}

static void
keep_link_up(struct shm *shm, int peer, uint8_t *memory, bool is_first)
{
	struct uroce_port *port = shm->port;
	uint32_t down;

	for (uint16_t i = 0; i < port->queues; i++, memory += UROCE_SHM_LINK_BYTES) {
		uroce_shm_producer_init(&shm->queues[i].tx,
					memory + (is_first ? 0 : UROCE_SHM_RING_BYTES));
		uroce_shm_consumer_init(&shm->queues[i].rx,
					memory + (is_first ? UROCE_SHM_RING_BYTES : 0));
		shm->queues[i].is_broken = false;
	}
	atomic_fetch_add(&port->link_epoch, 1);
	while (!await(shm, peer, FOR_EVER) && !shm->stopping)
		;
	await(shm, -1, DRAIN_MS);
	down = atomic_fetch_add(&port->link_epoch, 1) + 1;
	for (uint16_t i = 0; i < port->queues; i++)
		while (atomic_load(&port->seen[i].epoch) != down && !shm->stopping)
			await(shm, -1, RETRY_MS);
}

static void *
run(void *arg)
{
	struct shm *shm = arg;
	size_t size = shm->port->queues * UROCE_SHM_LINK_BYTES;

	for (; !shm->stopping; await(shm, -1, RETRY_MS)) {
		bool is_first;
		int peer = meet(shm, &is_first);
		void *memory = peer >= 0 ? shake_hands(shm, peer, is_first, size) : MAP_FAILED;

		if (memory != MAP_FAILED) {
			keep_link_up(shm, peer, memory, is_first);
			munmap(memory, size);
		}
		if (peer >= 0)
			close(peer);
	}
	return NULL;
}

static int
start(struct shm *shm)
{
	sigset_t all, before;
	int error;

	shm->stop = eventfd(0, EFD_CLOEXEC);
	if (shm->stop < 0)
		return uroce_fail(errno, "cannot make an eventfd: %s", strerror(errno));
	/* The program's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&shm->thread, NULL, run, shm);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error == 0)
		return 0;
	close(shm->stop);
	return uroce_fail(error, "cannot start the port's thread: %s", strerror(error));
}

static int
shm_open_port(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	struct shm *shm = aligned_alloc(alignof(struct shm), sizeof(*shm));
	int error;

	if (shm == NULL)
		return uroce_fail(ENOMEM, "no memory for a port");
	*shm = (struct shm){port};
	port->state = shm;
	error = uroce_port_parse_link_name(port, "shm", name, "uroce-shm", shm->name);
	if (error == 0)
		error = start(shm);
	if (error != 0)
		free(shm);
	return error;
}

static void
shm_close(struct uroce_port *port)
{
	struct shm *shm = port->state;

	shm->stopping = true;
	eventfd_write(shm->stop, 1);
	pthread_join(shm->thread, NULL);
	close(shm->stop);
	free(shm);
}

const struct uroce_driver uroce_driver_shm = {.kind = "shm",
					      .open = shm_open_port,
					      .close = shm_close,
					      .resolve = uroce_port_resolve_derived,
					      .has_unconsumed = shm_has_unconsumed,
					      .receive = shm_receive,
					      .transmit = shm_transmit,
					      .count = shm_count};
