/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * ring:NAME joins two engines of one process. Frames pass by pointer, so the port costs next to
 * nothing, and what is measured on it is the engine alone.
 */
#include <pthread.h>
#include <sys/queue.h>

#include "drivers/mbuf_ring.h"
#include "drivers/port.h"

#define MAX_NAME 64

/* The pool belongs to the link, because one end may still hold mbufs when the other closes. */
struct link {
	LIST_ENTRY(link) entry;
	struct rte_mempool *pool;
	struct rte_ring *rings[2]; /* towards each end */
	struct uroce_port *ends[2];
	char name[MAX_NAME + 1];
};

static LIST_HEAD(, link) links;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void
destroy_link(struct link *link)
{
	LIST_REMOVE(link, entry);
	uroce_mbuf_ring_free(link->rings[0]);
	uroce_mbuf_ring_free(link->rings[1]);
	rte_mempool_free(link->pool);
	free(link);
}

static struct link *
find_link(const struct uroce_port *port, const char *name)
{
	struct link *link;

	LIST_FOREACH(link, &links, entry)
		if (strcmp(link->name, name) == 0)
			return link;
	if ((link = calloc(1, sizeof(*link))) == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a port");
	LIST_INSERT_HEAD(&links, link, entry);
	snprintf(link->name, sizeof(link->name), "%s", name);
	if ((link->pool = uroce_pool_create(2 * (port->buffers + UROCE_PORT_RING),
					    (int)rte_socket_id())) != NULL &&
	    (link->rings[0] = uroce_mbuf_ring_create(UROCE_PORT_RING)) != NULL &&
	    (link->rings[1] = uroce_mbuf_ring_create(UROCE_PORT_RING)) != NULL)
		return link;
	destroy_link(link);
	errno = ENOMEM;
	return NULL;
}

static int
join(struct uroce_port *port, struct link *link)
{
	if (link == NULL)
		return errno;
	if (link->ends[0] != NULL && link->ends[1] != NULL)
		return uroce_fail(EBUSY, "ring:%s has both of its ends already", link->name);
	if (link->pool->size < 2 * (port->buffers + UROCE_PORT_RING))
		return uroce_fail(EINVAL,
				  "open the end of ring:%s that has more lcores, or a delay, first",
				  link->name);
	port->id = link->ends[0] != NULL;
	link->ends[port->id] = port;
	port->state = link;
	port->pool = link->pool;
	port->queues = 1;
	atomic_store(&port->link_epoch, 1);
	return 0;
}

static int
ring_open(struct uroce_port *port, const char *name, const struct uroce_engine_conf *conf)
{
	int error;

	if (strlen(name) > MAX_NAME)
		return uroce_fail(EINVAL, "the name of a ring is at most %d bytes", MAX_NAME);
	pthread_mutex_lock(&lock);
	error = join(port, find_link(port, name));
	pthread_mutex_unlock(&lock);
	return error;
}

static void
ring_close(struct uroce_port *port)
{
	struct link *link = port->state;

	pthread_mutex_lock(&lock);
	link->ends[port->id] = NULL;
	if (link->ends[0] == NULL && link->ends[1] == NULL)
		destroy_link(link);
	pthread_mutex_unlock(&lock);
	port->pool = NULL;
}

static uint16_t
ring_receive(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	const struct link *link = port->state;

	return rte_ring_sc_dequeue_burst(link->rings[port->id], (void **)mbufs, count, NULL);
}

static uint16_t
ring_transmit(struct uroce_port *port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	const struct link *link = port->state;

	return rte_ring_sp_enqueue_burst(link->rings[!port->id], (void **)mbufs, count, NULL);
}

static bool
ring_has_unconsumed(struct uroce_port *port, uint16_t queue, uint32_t *consumed)
{
	struct link *link = port->state;
	struct rte_ring *ring = link->rings[!port->id];

	*consumed = __atomic_load_n(&ring->cons.tail, __ATOMIC_RELAXED);
	return *consumed != ring->prod.tail;
}

const struct uroce_driver uroce_driver_ring = {.kind = "ring",
					       .has_unconsumed = ring_has_unconsumed,
					       .open = ring_open,
					       .close = ring_close,
					       .resolve = uroce_port_resolve_derived,
					       .receive = ring_receive,
					       .transmit = ring_transmit};
