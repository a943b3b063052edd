/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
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

/* clang-format off */
static const char help[] =
	"Usage: uroce pktgen --to ADDR --port KIND:NAME [OPTION...] [-- EAL OPTION...]\n"
	"       uroce pktgen --to ADDR --ip ADDR --pcap FILE [OPTION...]\n"
	"       uroce pktgen sink --from ADDR [--port KIND:NAME] [OPTION...]\n"
	"\n"
	"Sends RoCE packets, valid or with defects, or writes them to a file for testpmd, TRex or\n"
	"Pktgen-DPDK to replay. It heeds no answer. A sink makes QPs to aim at, prints the options\n"
	"that do so, and on SIGINT checks its memory. Without --port, it runs on the daemon.\n"
	"\n"
	"  --port, --ip, --lcores and the rest of the port's options are those of 'uroce serve'.\n"
	"  --to ADDR           where the packets go\n"
	"  --from ADDR         for a sink: the generator's address\n"
	"  --to-mac MAC        of the next hop (as ARP says; in a file, 02:00 and the address)\n"
	"  --pcap FILE         write them there, or to standard output for -, and send nothing\n"
	"  --transport T       uc, rc or ud (uc)\n"
	"  --op write|send     (write; on UD, send)\n"
	"  --size N[:W],...    of messages, each with a weight: 64:7,576:4,4k:1 (64)\n"
	"  --mtu N             the path MTU (the port's; in a file, 1024)\n"
	"  --qpn N[-N],...     the QPs to send to, in turn (0x100)\n"
	"  --qps N             that many, from the first of --qpn on (1)\n"
	"  --psn N, --rkey N, --va N   where WRITEs go, and the first PSN (0)\n"
	"  --defect NAME,...   all, or of: icrc truncated checksum fragment length version opcode\n"
	"                      pkey qp service address psn qkey rkey range\n"
	"  --defect-rate P     the share of messages that are a defective packet instead (1)\n"
	"  --pps N, --gbps R   the rate (no limit; in a file, a million frames a second)\n"
	"  --seconds S         end after that long (1; with --count, or for a sink, a day)\n"
	"  --count N           end after that many frames (in a file, 1024)\n"
	"  --seed N            of the random choices (1)\n"
	"  --json              print one JSON object\n"
	"\n"
	"Example:\n"
	"  uroce pktgen --ip 192.0.2.2 --to 192.0.2.1 --defect icrc --defect-rate 1% --pcap bad.pcap\n";
/* clang-format on */

enum {
	OPT_PEER = 1,
	OPT_TO_MAC,
	OPT_PCAP,
	OPT_TRANSPORT,
	OPT_OP,
	OPT_SIZE,
	OPT_MTU,
	OPT_QPN,
	OPT_QPS,
	OPT_PSN,
	OPT_RKEY,
	OPT_VA,
	OPT_DEFECT,
	OPT_DEFECT_RATE,
	OPT_PPS,
	OPT_GBPS,
	OPT_SECONDS,
	OPT_COUNT,
	OPT_SEED,
	OPT_JSON,
};

/* clang-format off */
#define SHARED_OPTIONS \
	{"transport", required_argument, NULL, OPT_TRANSPORT}, \
	{"size", required_argument, NULL, OPT_SIZE}, \
	{"mtu", required_argument, NULL, OPT_MTU}, \
	{"qps", required_argument, NULL, OPT_QPS}, \
	{"psn", required_argument, NULL, OPT_PSN}, \
	{"seconds", required_argument, NULL, OPT_SECONDS}, \
	{"json", no_argument, NULL, OPT_JSON}, \
	{"help", no_argument, NULL, 'h'}, \
	PORT_OPTIONS
/* clang-format on */

static const struct option sink_options[] = {
	{"from", required_argument, NULL, OPT_PEER}, SHARED_OPTIONS, {0}};

static const struct option sender_options[] = {
	{"to", required_argument, NULL, OPT_PEER},
	{"to-mac", required_argument, NULL, OPT_TO_MAC},
	{"pcap", required_argument, NULL, OPT_PCAP},
	{"op", required_argument, NULL, OPT_OP},
	{"qpn", required_argument, NULL, OPT_QPN},
	{"rkey", required_argument, NULL, OPT_RKEY},
	{"va", required_argument, NULL, OPT_VA},
	{"defect", required_argument, NULL, OPT_DEFECT},
	{"defect-rate", required_argument, NULL, OPT_DEFECT_RATE},
	{"pps", required_argument, NULL, OPT_PPS},
	{"gbps", required_argument, NULL, OPT_GBPS},
	{"count", required_argument, NULL, OPT_COUNT},
	{"seed", required_argument, NULL, OPT_SEED},
	SHARED_OPTIONS,
	{0},
};

static struct pktgen_conf conf = {.service = UROCE_UC, .seed = 1, .path.hop_limit = HOP_LIMIT};
static uint32_t given; /* a bit for each option */
static uint32_t qps_asked;

#define GIVEN(option) (given >> (option)&1)

/* Cuts `optarg` short at a `mark`, and returns what follows; or NULL. */
static char *
cut_at(char mark)
{
	char *rest = strchr(optarg, mark);

	if (rest != NULL)
		*rest++ = '\0';
	return rest;
}

static void
take_list(void (*take_item)(void))
{
	char *copy = strdup(optarg), *rest;

	for (optarg = copy; optarg != NULL; optarg = rest) {
		rest = cut_at(',');
		take_item();
	}
	free(copy);
}

static void
take_size(void)
{
	char *weight = cut_at(':');
	unsigned int at = conf.size_count++;

	if (at == PKTGEN_MAX_SIZES)
		cli_usage_error("--size takes at most %d sizes", PKTGEN_MAX_SIZES);
	conf.sizes[at].bytes = cli_size(PKTGEN_DATA_BYTES);
	optarg = weight;
	conf.sizes[at].cumulative_weight = (at != 0 ? conf.sizes[at - 1].cumulative_weight : 0) +
					   (weight != NULL ? cli_number(1, MAX_WEIGHT) : 1);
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
take_qps(void)
{
	char *last = cut_at('-');
	uint32_t first = cli_qp_number();

	optarg = last;
	add_qps(first, last != NULL ? cli_qp_number() : first);
}

/* The bit after the last stands for all that apply. */
static void
take_defect(void)
{
	conf.defects |= 1 << (strcasecmp(optarg, "all") == 0
				      ? PKTGEN_DEFECT_COUNT
				      : cli_choice("a defect", optarg, pktgen_defect_names));
}

static void
take_stream_option(int option)
{
	static const enum uroce_service services[] = {UROCE_UC, UROCE_RC, UROCE_UD};

	if (option == OPT_TRANSPORT)
		conf.service = services[cli_choice("--transport", optarg,
						   (const char *const[]){"uc", "rc", "ud", NULL})];
	else if (option == OPT_OP)
		conf.sends =
			cli_choice("--op", optarg, (const char *const[]){"write", "send", NULL});
	else if (option == OPT_SIZE)
		take_list(take_size);
	else if (option == OPT_MTU)
		conf.mtu = cli_path_mtu();
	else if (option == OPT_QPN)
		take_list(take_qps);
	else if (option == OPT_QPS)
		qps_asked = cli_number(1, PKTGEN_MAX_QPS);
	else if (option == OPT_PSN)
		conf.psn = cli_bits(24);
	else if (option == OPT_RKEY)
		conf.rkey = cli_bits(32);
	else if (option == OPT_VA)
		conf.va = cli_bits(64);
	else if (option == OPT_DEFECT)
		take_list(take_defect);
	else if (option == OPT_DEFECT_RATE)
		conf.defect_rate = cli_probability();
	else
		conf.seed = cli_number(0, UINT32_MAX);
}

static void
take_option(void *arg, int option)
{
	struct uroce_address peer;

	given |= 1 << option;
	if (option == OPT_PEER) {
		uroce_address_parse(site_address(optarg), &peer);
		conf.path.dest = peer.gid;
	} else if (option == OPT_TO_MAC) {
		if (ether_aton_r(optarg, (struct ether_addr *)conf.path.dest_mac) == NULL)
			cli_usage_error(
				"--to-mac takes an address such as 02:00:c0:00:02:01, not '%s'",
				optarg);
		conf.has_dest_mac = true;
	} else if (option == OPT_PCAP) {
		conf.pcap = optarg;
	} else if (option == OPT_PPS) {
		conf.pps = cli_real(1, MAX_PPS);
	} else if (option == OPT_GBPS) {
		conf.gbps = cli_real(0.001, MAX_GBPS);
	} else if (option == OPT_SECONDS) {
		conf.seconds = cli_seconds();
	} else if (option == OPT_COUNT) {
		conf.count = cli_number(1, INT64_MAX);
	} else if (option == OPT_JSON) {
		conf.json = true;
	} else {
		take_stream_option(option);
	}
}

static void
complete(bool is_sink)
{
	uint32_t first = conf.qp_count != 0 ? conf.qpns[0] : FIRST_QPN;

	if (!GIVEN(OPT_PEER))
		cli_usage_error(is_sink ? "--from is missing: give the generator's address"
					: "--to is missing: give the address to send to");
	if (GIVEN(OPT_QPS) && conf.qp_count > 1)
		cli_usage_error("--qps goes with one number in --qpn, and not a list");
	if (GIVEN(OPT_PPS) && GIVEN(OPT_GBPS))
		cli_usage_error("give --pps or --gbps, not both");
	if (GIVEN(OPT_DEFECT_RATE) && !GIVEN(OPT_DEFECT))
		cli_usage_error("--defect-rate goes with --defect");
	if (conf.service == UROCE_UD && GIVEN(OPT_OP) && !conf.sends)
		cli_usage_error("UD has no WRITE");
	if (conf.qp_count <= 1) {
		conf.qp_count = 0;
		add_qps(first, first + UROCE_MAX(qps_asked, 1) - 1);
	}
	if (conf.size_count == 0) {
		conf.sizes[0].bytes = 64;
		conf.sizes[conf.size_count++].cumulative_weight = 1;
	}
	if (GIVEN(OPT_DEFECT) && !GIVEN(OPT_DEFECT_RATE))
		conf.defect_rate = 1;
	if (!GIVEN(OPT_COUNT))
		conf.count = conf.pcap != NULL && !GIVEN(OPT_SECONDS) ? FILE_FRAMES : UINT64_MAX;
	if (!GIVEN(OPT_SECONDS))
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
	uroce_port_derive_mac(&conf.path.source.gid, conf.path.source_mac);
	if (!conf.has_dest_mac)
		uroce_port_derive_mac(&conf.path.dest, conf.path.dest_mac);
	conf.mtu = conf.mtu != 0 ? conf.mtu : FILE_MTU;
	conf.pps = conf.pps != 0 || conf.gbps != 0 ? conf.pps : FILE_PPS;
	return pktgen_check(&conf) != 0 ? EINVAL : pktgen_write(&conf, stream, result);
}

static void
print_json(const struct pktgen_stream *stream, const struct pktgen_result *result, double seconds)
{
	json_t *defects = json_object();

	for (int i = 0; i < PKTGEN_DEFECT_COUNT; i++)
		if (conf.defects >> i & 1)
			json_object_set_new(defects, pktgen_defect_names[i],
					    json_pack("{sI ss}", "frames",
						      (json_int_t)stream->defects[i], "counter",
						      pktgen_defect_counters[i]));
	cli_print_json(json_pack(
		"{sI sI sI sI so sf sf sf}", "frames", (json_int_t)stream->frames, "unsent",
		(json_int_t)result->unsent, "bytes", (json_int_t)stream->bytes, "messages",
		(json_int_t)stream->messages, "defects", defects, "seconds", seconds, "pps",
		(double)stream->frames / seconds, "gbps", (double)stream->bytes * 8e-9 / seconds));
}

static void
print_table(const struct pktgen_stream *stream, const struct pktgen_result *result, double seconds)
{
	FILE *out = conf.pcap != NULL && strcmp(conf.pcap, "-") == 0 ? stderr : stdout;

	fprintf(out,
		"%" PRIu64 " frames in %.3g s: %s a second, %.3g Gb/s\n%12" PRIu64
		" valid messages\n",
		stream->frames, seconds, cli_count_text((double)stream->frames / seconds).text,
		(double)stream->bytes * 8e-9 / seconds, stream->messages);
	for (int i = 0; i < PKTGEN_DEFECT_COUNT; i++)
		if (conf.defects >> i & 1)
			fprintf(out, "%12" PRIu64 " %-10s for an engine's %s\n", stream->defects[i],
				pktgen_defect_names[i], pktgen_defect_counters[i]);
	if (result->unsent != 0)
		fprintf(out, "%12" PRIu64 " of them all were not taken by the port\n",
			result->unsent);
}

int
cmd_pktgen(int argc, char **argv)
{
	static struct pktgen_stream stream;
	bool is_sink = argc > 1 && strcmp(argv[1], "sink") == 0;
	struct pktgen_result result = {0};
	int error;

	argc = port_options_read(&conf.backend.port, argc - is_sink, argv + is_sink,
				 is_sink ? sink_options : sender_options, help, take_option, NULL);
	cli_expect_end(argc, argv + is_sink);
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
		(conf.json ? print_json : print_table)(
			&stream, &result, (double)UROCE_MAX(result.elapsed_ns, 1) / UROCE_SECOND);
	return error == 0 ? CLI_DONE : cli_failure("%s", uroce_last_error());
}
