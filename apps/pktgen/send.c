/* SPDX-License-Identifier: BSD-3-Clause */

/* Sends a stream through a port at its rate, or writes it to a file. */
#include <pcap/pcap.h>
#include <sched.h>

#include "common/cli.h"
#include "common/clock.h"
#include "drivers/slow_path.h"
#include "pktgen/pktgen.h"
#include "wire/parse.h"

#define BURST 32
#define BUFFERS 1024
#define RESOLVE_TIMEOUT_NS (5 * UROCE_SECOND)
#define STALL_NS UROCE_SECOND
#define SLEEP_NS (50 * UROCE_US)
#define LINGER_NS (100 * UROCE_MS)

/* Answers ARP, and throws away what a receiver sends back. Returns whether the link is up. */
static bool
poll_port(struct uroce_port *port)
{
	struct rte_mbuf *mbufs[BURST];
	unsigned int count, sent;

	if (!(uroce_port_enter(port, 0) & 1))
		return false;
	count = uroce_port_receive(port, 0, mbufs, BURST);
	for (unsigned int i = 0; i < count; i++)
		if (port->slow_path != NULL &&
		    !uroce_is_roce(rte_pktmbuf_mtod(mbufs[i], uint8_t *), mbufs[i]->data_len))
			uroce_slow_path_input(port, mbufs[i]);
		else
			rte_pktmbuf_free(mbufs[i]);
	count = port->slow_frames != NULL
			? rte_ring_sc_dequeue_burst(port->slow_frames, (void **)mbufs, BURST, NULL)
			: 0;
	if (count != 0) {
		sent = uroce_port_transmit(port, 0, mbufs, count);
		rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	}
	return true;
}

static int
resolve_path(struct pktgen_conf *conf, struct uroce_port *port)
{
	struct uroce_path_conf *path = &conf->path;
	int source = uroce_address_nearest(port->addresses, port->address_count, &path->dest);
	uint64_t until_ns = clock_ns() + RESOLVE_TIMEOUT_NS;
	int error;

	if (source < 0)
		return uroce_fail(EINVAL, "the port has no address of the kind of %s: give --ip",
				  uroce_gid_text(&path->dest).text);
	path->source = port->addresses[source];
	memcpy(path->source_mac, port->mac, UROCE_MAC_LEN);
	do {
		usleep(100);
		if (!poll_port(port))
			error = uroce_fail(
				EINPROGRESS,
				"the link is down: start the other end, or check the cable");
		else
			error = conf->has_dest_mac
					? 0
					: uroce_port_resolve(port, &path->source, &path->dest,
							     path->dest_mac);
	} while (error == EINPROGRESS && !cli_stop && clock_ns() < until_ns);
	if (error == 0 && conf->mtu == 0)
		conf->mtu = port->mtu;
	else if (error == 0 && conf->mtu > port->mtu)
		return uroce_fail(EINVAL, "the link carries a path MTU of %u, and not %u",
				  port->mtu, conf->mtu);
	return error != 0 ? error : pktgen_check(conf);
}

/* Builds the frames that are due, up to a burst, and returns their number. */
static unsigned int
fill(struct uroce_port *port, struct pktgen_stream *stream, struct rte_mbuf **mbufs,
     uint64_t elapsed_ns)
{
	unsigned int count = 0;

	while (count < BURST && stream->frames < stream->conf->count &&
	       pktgen_stream_due_ns(stream) <= elapsed_ns &&
	       (mbufs[count] = rte_pktmbuf_alloc(port->pool)) != NULL) {
		struct uroce_frame frame = {rte_pktmbuf_mtod(mbufs[count], uint8_t *)};

		pktgen_stream_next(stream, &frame);
		mbufs[count]->pkt_len = mbufs[count]->data_len = frame.len;
		count++;
	}
	return count;
}

static int
transmit(struct uroce_port *port, struct pktgen_stream *stream, struct pktgen_result *result)
{
	const struct pktgen_conf *conf = stream->conf;
	uint64_t start_ns = clock_ns(), moved_ns = 0, until_ns = (uint64_t)(conf->seconds * 1e9);
	struct rte_mbuf *mbufs[BURST];
	unsigned int count = 0, sent = 0;

	for (;; result->elapsed_ns = clock_ns() - start_ns) {
		unsigned int taken;

		if (sent == count) {
			if (cli_stop || stream->frames == conf->count ||
			    result->elapsed_ns >= until_ns)
				return 0;
			count = fill(port, stream, mbufs, result->elapsed_ns);
			moved_ns = result->elapsed_ns;
			sent = 0;
		}
		taken = poll_port(port) && sent < count
				? uroce_port_transmit(port, 0, mbufs + sent, count - sent)
				: 0;
		sent += taken;
		if (taken != 0)
			moved_ns = result->elapsed_ns;
		else if (result->elapsed_ns - moved_ns > STALL_NS)
			break;
		else if (count == 0 &&
			 pktgen_stream_due_ns(stream) > result->elapsed_ns + 2 * SLEEP_NS)
			usleep(SLEEP_NS / UROCE_US);
		else if (conf->backend.port.lcores == NULL)
			sched_yield();
	}
	result->unsent = count - sent;
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	return uroce_fail(ETIMEDOUT, "the port has taken nothing for a second: the link is down, "
				     "or its other end has stopped");
}

int
pktgen_send(struct pktgen_conf *conf, struct pktgen_stream *stream, struct pktgen_result *result)
{
	struct port_options *options = &conf->backend.port;
	struct uroce_port *port;
	struct uroce_failure failure = {0};
	int error;

	port_options_default_addresses(options);
	if (uroce_eal_init_for(options->conf.port, options->lcores, options->eal) != 0 ||
	    (port = uroce_port_open(&options->conf, 1, BUFFERS)) == NULL)
		return errno;
	error = resolve_path(conf, port);
	if (error == 0) {
		pktgen_stream_init(stream, conf);
		error = transmit(port, stream, result);
	}
	if (error != 0)
		uroce_failure_keep(&failure, error);
	/* Closing a memif port discards the frames that are still in its ring, so wait a little. */
	for (uint64_t until_ns = clock_ns() + LINGER_NS;
	     stream->frames != 0 && clock_ns() < until_ns; usleep(100))
		poll_port(port);
	result->unsent += uroce_port_count(port).tx_errors;
	uroce_port_close(port);
	return error != 0 ? uroce_failure_raise(&failure) : 0;
}

int
pktgen_write(const struct pktgen_conf *conf, struct pktgen_stream *stream,
	     struct pktgen_result *result)
{
	pcap_t *handle = pcap_open_dead_with_tstamp_precision(DLT_EN10MB, UINT16_MAX,
							      PCAP_TSTAMP_PRECISION_MICRO);
	pcap_dumper_t *dumper = handle != NULL ? pcap_dump_open(handle, conf->pcap) : NULL;
	uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_frame frame = {bytes};
	int error = 0;

	if (dumper == NULL)
		return uroce_fail(EIO, "cannot write %s",
				  handle != NULL ? pcap_geterr(handle) : conf->pcap);
	pktgen_stream_init(stream, conf);
	while (stream->frames < conf->count && !cli_stop && !ferror(pcap_dump_file(dumper))) {
		uint64_t due_ns = result->elapsed_ns;

		if ((double)due_ns >= conf->seconds * 1e9)
			break;
		pktgen_stream_next(stream, &frame);
		pcap_dump((u_char *)dumper,
			  &(struct pcap_pkthdr){{(time_t)(due_ns / UROCE_SECOND),
						 (suseconds_t)(due_ns % UROCE_SECOND / UROCE_US)},
						frame.len,
						frame.len},
			  bytes);
		result->elapsed_ns = pktgen_stream_due_ns(stream);
	}
	if (pcap_dump_flush(dumper) != 0 || ferror(pcap_dump_file(dumper)))
		error = uroce_fail(errno, "cannot write %s: %s", conf->pcap, strerror(errno));
	if (strcmp(conf->pcap, "-") != 0)
		pcap_dump_close(dumper);
	pcap_close(handle);
	return error;
}
