/* SPDX-License-Identifier: BSD-3-Clause */

#include <netinet/ether.h>
#include <unistd.h>

#include "common/cli.h"
#include "drivers/port.h"
#include "pktgen/pktgen.h"

#define HOP_LIMIT 64
#define FIRST_QPN 0x100
#define MAX_PPS 1e9
#define MAX_GBPS 800
#define MAX_WEIGHT 1000000
#define FILE_MTU 1024
#define FILE_FRAMES 1024
#define FILE_PPS 1e6
#define LONGEST_SECONDS 86400

static const char *const transports[] = {"uc", "rc", "ud", NULL};
static const char *const operations[] = {"write", "send", NULL};

static struct pktgen_conf conf = {.service = UROCE_UC, .seed = 1, .path.hop_limit = HOP_LIMIT};
static uint32_t qps_asked = 1;

/*
 * Splits a value at the first `separator`, in place. The second part's text is NULL if it has none.
 */
static struct cli_value
split(struct cli_value value, char separator)
{
	char *rest = strchr(value.text, separator);

	if (rest != NULL)
		*rest++ = '\0';
	value.text = rest;
	return value;
}

static void
for_each_item(struct cli_value list, void (*take_item)(struct cli_value item))
{
	char *copy = strdup(list.text);

	for (list.text = copy; list.text != NULL;) {
		struct cli_value item = list;

		list = split(item, ',');
		take_item(item);
	}
	free(copy);
}

static void
take_size(struct cli_value size)
{
	struct cli_value weight = split(size, ':');
	unsigned int at = conf.size_count++;

	if (at == PKTGEN_MAX_SIZES)
		cli_usage_error("--size takes at most %d sizes", PKTGEN_MAX_SIZES);
	conf.sizes[at].bytes = cli_size(size, PKTGEN_DATA_BYTES);
	conf.sizes[at].cumulative_weight =
		(at != 0 ? conf.sizes[at - 1].cumulative_weight : 0) +
		(weight.text != NULL ? cli_number(weight, 1, MAX_WEIGHT) : 1);
}

static void
take_sizes(struct cli_value value, void *target)
{
	for_each_item(value, take_size);
}

static void
add_qps(uint32_t first, uint32_t last)
{
	if (last < first || last > UROCE_24_BITS ||
	    conf.qp_count + (last - first) >= PKTGEN_MAX_QPS)
		cli_usage_error(
			"give 1 to %d QPs, with numbers that rise within a range and have 24 bits",
			PKTGEN_MAX_QPS);
	while (first <= last)
		conf.qpns[conf.qp_count++] = first++;
}

static void
take_qp_range(struct cli_value first)
{
	struct cli_value last = split(first, '-');
	uint32_t qpn = cli_qp_number(first);

	add_qps(qpn, last.text != NULL ? cli_qp_number(last) : qpn);
}

static void
take_qp_ranges(struct cli_value value, void *target)
{
	for_each_item(value, take_qp_range);
}

static void
take_qp_count(struct cli_value value, void *target)
{
	qps_asked = cli_number(value, 1, PKTGEN_MAX_QPS);
}

static void
take_defect(struct cli_value name)
{
	conf.defects |= strcasecmp(name.text, "all") == 0
				? PKTGEN_ALL_DEFECTS
				: 1 << cli_choice("a defect", name.text, pktgen_defect_names);
}

static void
take_defects(struct cli_value value, void *target)
{
	for_each_item(value, take_defect);
}

static void
take_transport(struct cli_value value, void *target)
{
	static const enum uroce_service services[] = {UROCE_UC, UROCE_RC, UROCE_UD};

	conf.service = services[cli_choice("--transport", value.text, transports)];
}

static void
take_peer(struct cli_value value, void *target)
{
	conf.path.dest = cli_address(value).gid;
}

static void
take_mac(struct cli_value value, void *target)
{
	if (ether_aton_r(value.text, (struct ether_addr *)conf.path.dest_mac) == NULL)
		cli_usage_error("--to-mac takes an address such as 02:00:c0:00:02:01, not '%s'",
				value.text);
	conf.has_dest_mac = true;
}

#define CLI_STRUCT struct pktgen_conf
/* clang-format off */
static const struct cli_option shared_options[] = {
	{"transport", NULL, "the type of the QPs (uc)", CLI_CALL(take_transport),
	 .choices = transports},
	{"size", "N[:W],...", "message sizes, each with a weight: 64:7,576:4,4k:1 (64)",
	 CLI_CALL(take_sizes)},
	{"mtu", "N", "the path MTU (the port's; in a file, 1024)", CLI_PATH_MTU(mtu)},
	{"qps", "N", "how many QPs (1)", CLI_CALL(take_qp_count)},
	{"psn", "N", "the first PSN (0)", CLI_BITS(psn, 24)},
	{"seconds", "S", "end after that long (1; with --count, or for a sink, a day)",
	 CLI_SECONDS(seconds)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{.help = "These are the options of 'uroce serve' for its port:\n",
	 CLI_INCLUDE(backend.port, port_options)},
	{0},
};

static const struct cli_option generator_options[] = {
	{"to", "ADDR", "where the packets go", CLI_CALL(take_peer)},
	{"to-mac", "MAC", "the next hop's MAC (as ARP says; in a file, 02:00 and the address)",
	 CLI_CALL(take_mac)},
	{"pcap", "FILE", "write the packets there, or to standard output for -, and send nothing",
	 CLI_TEXT(pcap)},
	{"op", NULL, "the operation (write; on UD, send)", CLI_CHOICE(sends, operations)},
	{"qpn", "N[-N],...", "the QPs to send to, in turn; with --qps, the first of them (0x100)",
	 CLI_CALL(take_qp_ranges)},
	{"rkey", "N", "the key of WRITEs (0)", CLI_BITS(rkey, 32)},
	{"va", "N", "the address of the region that they go to (0)", CLI_BITS(va, 64)},
	{"defect", "NAME,...", "all, or any of: icrc truncated checksum fragment length version "
	 "opcode pkey qp service address psn qkey rkey range", CLI_CALL(take_defects)},
	{"defect-rate", "P", "the share of messages that are a defective packet instead (1)",
	 CLI_PROBABILITY(defect_rate)},
	{"pps", "N", "the rate in frames a second (no limit; in a file, a million)",
	 CLI_REAL(pps, 1, MAX_PPS)},
	{"gbps", "R", "or the rate in Gb/s", CLI_REAL(gbps, 0.001, MAX_GBPS)},
	{"count", "N", "end after that many frames (in a file, 1024)",
	 CLI_NUMBER(count, 1, INT64_MAX)},
	{"seed", "N", "the seed of the random choices (1)", CLI_NUMBER(seed, 0, UINT32_MAX)},
	{CLI_INCLUDE_ROWS(shared_options)},
	{0},
};

static const struct cli_syntax generator_syntax = {
	.usage =
		"uroce pktgen --to ADDR --port KIND:NAME [OPTION...] [-- EAL_OPTION...]\n"
		"uroce pktgen --to ADDR --ip ADDR --pcap FILE [OPTION...]\n"
		"uroce pktgen sink --from ADDR [--port KIND:NAME] [OPTION...]\n",
	.description =
		"Sends RoCE packets, valid or with defects, or writes them to a file for testpmd, TRex or\n"
		"Pktgen-DPDK to replay. It ignores ACKs and NAKs. 'uroce pktgen sink' makes QPs to send to.\n",
	.options = generator_options,
	.example =
		"uroce pktgen --ip 192.0.2.2 --to 192.0.2.1 --defect icrc --defect-rate 1% \\\n"
		"    --pcap bad.pcap\n",
};

static const struct cli_option sink_options[] = {
	{"from", "ADDR", "the generator's address", CLI_CALL(take_peer)},
	{CLI_INCLUDE_ROWS(shared_options)},
	{0},
};

static const struct cli_syntax sink_syntax = {
	.usage = "uroce pktgen sink --from ADDR [--port KIND:NAME] [OPTION...]\n",
	.description =
		"Makes QPs for 'uroce pktgen' to send to, and prints the options that reach them. On SIGINT\n"
		"it checks its memory and ends. Without --port, it runs on the daemon.\n",
	.options = sink_options,
	.example =
		"uroce pktgen sink --port memif:a --ip 192.0.2.1/24 --from 192.0.2.2 --qps 8\n",
};
/* clang-format on */

static void
complete(bool is_sink)
{
	uint32_t first = conf.qp_count != 0 ? conf.qpns[0] : FIRST_QPN;

	if (!cli_given(is_sink ? "from" : "to"))
		cli_usage_error(is_sink ? "--from is missing: give the generator's address"
					: "--to is missing: give the address to send to");
	if (cli_given("qps") && conf.qp_count > 1)
		cli_usage_error("--qps goes with one number in --qpn, and not a list");
	if (cli_given("pps") && cli_given("gbps"))
		cli_usage_error("give --pps or --gbps, not both");
	if (cli_given("defect-rate") && !cli_given("defect"))
		cli_usage_error("--defect-rate goes with --defect");
	if (conf.service == UROCE_UD && cli_given("op") && !conf.sends)
		cli_usage_error("UD has no WRITE");
	if (conf.qp_count <= 1) {
		conf.qp_count = 0;
		add_qps(first, first + qps_asked - 1);
	}
	if (conf.size_count == 0) {
		conf.sizes[0].bytes = 64;
		conf.sizes[conf.size_count++].cumulative_weight = 1;
	}
	if (cli_given("defect") && !cli_given("defect-rate"))
		conf.defect_rate = 1;
	if (!cli_given("count"))
		conf.count = conf.pcap != NULL && !cli_given("seconds") ? FILE_FRAMES : UINT64_MAX;
	if (!cli_given("seconds"))
		conf.seconds = is_sink || conf.count != UINT64_MAX ? LONGEST_SECONDS : 1;
	conf.sends |= conf.service == UROCE_UD;
	conf.path.traffic_class = conf.backend.port.conf.dscp << 2 | UROCE_ECN_ECT0;
	conf.path.priority = conf.backend.port.conf.priority;
}

static int
write_file(struct pktgen_stream *stream, struct pktgen_result *result)
{
	const struct uroce_engine_conf *port = &conf.backend.port.conf;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t count = 0;
	int source;

	if (port->port != NULL)
		cli_usage_error("give --port or --pcap, not both");
	if (strcmp(conf.pcap, "-") == 0 && (conf.json || isatty(STDOUT_FILENO)))
		cli_usage_error("with --pcap -, standard output is the capture: pipe it to a "
				"reader, and leave out --json");
	if (port->addresses != NULL)
		uroce_addresses_parse(port->addresses, addresses, &count);
	if ((source = uroce_address_nearest(addresses, count, &conf.path.dest)) < 0)
		cli_usage_error("give --ip: the address to send from, of the same kind as --to");
	conf.path.source = addresses[source];
	uroce_gid_derive_mac(&conf.path.source.gid, conf.path.source_mac);
	if (!conf.has_dest_mac)
		uroce_gid_derive_mac(&conf.path.dest, conf.path.dest_mac);
	conf.mtu = conf.mtu != 0 ? conf.mtu : FILE_MTU;
	conf.pps = conf.pps != 0 || conf.gbps != 0 ? conf.pps : FILE_PPS;
	return pktgen_check(&conf) != 0 ? EINVAL : pktgen_write(&conf, stream, result);
}

int
cmd_pktgen(int argc, char **argv)
{
	static struct pktgen_stream stream;
	bool is_sink = argc > 1 && strcmp(argv[1], "sink") == 0;
	struct pktgen_result result = {0};
	int error;

	cli_expect_end(is_sink ? cli_parse(&sink_syntax, argc - 1, argv + 1, &conf)
			       : cli_parse(&generator_syntax, argc, argv, &conf));
	complete(is_sink);
	cli_catch_stop();
	if (is_sink) {
		conf.mtu = conf.mtu != 0 ? conf.mtu : UROCE_MAX_MTU;
		return pktgen_sink(&conf);
	}
	if (conf.pcap == NULL &&
	    (conf.backend.port.conf.port == NULL ||
	     uroce_port_driver(conf.backend.port.conf.port) == &uroce_driver_local))
		cli_usage_error("give --pcap FILE, or a --port that has a wire, such as memif:NAME "
				"or af_packet:INTERFACE");
	error = conf.pcap != NULL ? write_file(&stream, &result)
				  : pktgen_send(&conf, &stream, &result);
	if (error == EINVAL)
		cli_usage_error("%s", uroce_last_error());
	if (error == 0 || (stream.frames != 0 && conf.pcap == NULL))
		pktgen_report(&stream, &result);
	return error == 0 ? CLI_DONE : cli_failure("%s", uroce_last_error());
}
