/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Verified traffic on any number of QPs, each with one request in flight.
 *
 * The two ends are processes of one user, on any two daemons of a machine. They meet in a file that
 * both map. The client maps the server's memory too, and so compares every byte of a WRITE or SEND
 * as soon as it completes, with no help from the device.
 */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>

#include "common.h"

#define MAX_QPS 32768
#define MAX_MIX 16
#define RECEIVES 4
#define BURST 64
/* Each payload is a piece of one pattern, and starts at one of this many places. A prime. */
#define PATTERN_STARTS 4093

static const char help[] =
	"Usage: load server|client FILE [OPTION...]\n"
	"Both ends take the same options, and a FILE that is new.\n"
	"  --qps N  --size BYTES  --mix read,write,send,atomic  --timeout N  --retry-cnt N\n"
	"  --seconds S, --rounds N   when to stop, if not at SIGTERM\n"
	"  --memory FILE   a new file for the server's memory, if the client cannot see its /proc\n"
	"The client prints a line of JSON at the start, at each SIGUSR1, and at the end. The "
	"longest\n"
	"gap between completions is since the line before. The exit status is 1 if a request "
	"failed.\n";

enum stage {
	ABSENT,
	DESCRIBED,
	CONNECTED,
	DONE,
};

struct description {
	_Atomic enum stage stage;
	union ibv_gid gid;
	struct ibv_mr mr; /* only its address and key mean anything to the other end */
	char memory_path[64];
	uint32_t qp_nums[MAX_QPS];
};

struct meeting {
	struct description server, client;
};

static uint32_t qp_count = 1, size = 64, mix_count = 1;
static enum ibv_wr_opcode mix[MAX_MIX] = {IBV_WR_RDMA_WRITE};
static struct path path;
static double seconds;
static uint64_t round_limit = UINT64_MAX;

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct flow {
	struct ibv_qp *qp;
	uint64_t rounds, atomics;
} flows[MAX_QPS];

static volatile sig_atomic_t stopping, report_wanted;
static uint64_t operations, failures;
static const char *first_failure = "";
static const char *memory_file;
static double longest_gap;

/* At each end the memory holds a word for each QP's atomics, a slot for each, and the pattern. */
static size_t
word_offset(uint32_t index)
{
	return index * sizeof(uint64_t);
}

static size_t
slot_offset(uint32_t index)
{
	return word_offset(qp_count) + (size_t)index * size;
}

static size_t
memory_size(void)
{
	return slot_offset(qp_count) + size + PATTERN_STARTS;
}

static size_t
payload_offset(uint32_t index)
{
	return slot_offset(qp_count) + (index + flows[index].rounds) % PATTERN_STARTS;
}

static enum ibv_wr_opcode
opcode_of(uint32_t index)
{
	return mix[(index + flows[index].rounds) % mix_count];
}

static bool
mix_has(enum ibv_wr_opcode opcode)
{
	for (uint32_t i = 0; i < mix_count; i++)
		if (mix[i] == opcode)
			return true;
	return false;
}

static void *
map_file(int fd, size_t length)
{
	void *bytes;

	REQUIRE(fd >= 0 && ftruncate(fd, length) == 0);
	bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	REQUIRE(bytes != MAP_FAILED);
	return bytes;
}

static void
await_stage(const struct description *other, enum stage stage)
{
	while (other->stage < stage)
		usleep(1000);
}

static void
meet(struct description *self, const struct description *other, uint8_t *memory, bool uses_slots)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);

	REQUIRE(pd != NULL);
	memset(memory, 0, slot_offset(uses_slots ? qp_count : 0));
	fill(memory + slot_offset(qp_count), size + PATTERN_STARTS, 1);
	mr = register_memory(pd, memory, memory_size());
	cq = create_cq(context, qp_count * RECEIVES, NULL);
	for (uint32_t i = 0; i < qp_count; i++) {
		flows[i].qp = create_qp(pd, cq, RECEIVES);
		self->qp_nums[i] = flows[i].qp->qp_num;
	}
	self->gid = gid_of(context);
	self->mr = *mr;
	self->stage = DESCRIBED;
	await_stage(other, DESCRIBED);
	guard_against_hang();
	for (uint32_t i = 0; i < qp_count; i++)
		connect_qp(flows[i].qp, other->gid, other->qp_nums[i], &path);
}

static int
serve(struct meeting *meeting)
{
	char *name = meeting->server.memory_path;
	int fd = memory_file != NULL ? open(memory_file, O_RDWR | O_CREAT, 0600)
				     : memfd_create("load", 0);
	bool receives = mix_has(IBV_WR_SEND);

	if (memory_file != NULL)
		snprintf(name, sizeof(meeting->server.memory_path), "%s", memory_file);
	else
		snprintf(name, sizeof(meeting->server.memory_path), "/proc/%d/fd/%d", getpid(), fd);
	meet(&meeting->server, &meeting->client, map_file(fd, memory_size()),
	     receives || mix_has(IBV_WR_RDMA_WRITE));
	for (uint32_t i = 0; receives && i < qp_count * RECEIVES; i++)
		post_receive(flows[i / RECEIVES].qp, mr, slot_offset(i / RECEIVES), size,
			     i / RECEIVES);
	meeting->server.stage = CONNECTED;
	alarm(0);
	while (meeting->client.stage != DONE) {
		struct ibv_wc wcs[BURST];
		int count = ibv_poll_cq(cq, BURST, wcs);

		REQUIRE(count >= 0);
		for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
			REQUIRE(wc->status == IBV_WC_SUCCESS && wc->byte_len == size);
			post_receive(flows[wc->wr_id].qp, mr, slot_offset(wc->wr_id), size,
				     wc->wr_id);
		}
		if (count == 0)
			usleep(receives ? 1000 : 50000);
	}
	return 0;
}

static void
post_next(uint32_t index, const struct ibv_mr *remote)
{
	struct request request = {opcode_of(index), size, mr, remote, .wr_id = index};

	if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.length = sizeof(uint64_t);
		request.local_offset = request.remote_offset = word_offset(index);
		((uint64_t *)mr->addr)[index] = UINT64_MAX;
	} else if (request.opcode == IBV_WR_RDMA_READ) {
		request.local_offset = slot_offset(index);
		request.remote_offset = payload_offset(index);
	} else {
		request.local_offset = payload_offset(index);
		request.remote_offset = slot_offset(index);
	}
	REQUIRE(post(flows[index].qp, &request) == 0);
}

static bool
has_right_bytes(uint32_t index, const void *theirs)
{
	const uint8_t *ours = mr->addr,
		      *target = opcode_of(index) == IBV_WR_RDMA_READ ? ours : theirs;

	if (opcode_of(index) != IBV_WR_ATOMIC_FETCH_AND_ADD)
		return memcmp(target + slot_offset(index), ours + payload_offset(index), size) == 0;
	flows[index].atomics++;
	return ((const uint64_t *)mr->addr)[index] == flows[index].atomics - 1 &&
	       ((const uint64_t *)theirs)[index] == flows[index].atomics;
}

/* Returns whether the request worked. */
static bool
account(const struct ibv_wc *wc, const void *theirs)
{
	if (wc->status == IBV_WC_SUCCESS && has_right_bytes(wc->wr_id, theirs)) {
		operations++;
		flows[wc->wr_id].rounds++;
		return true;
	}
	if (failures++ == 0)
		first_failure = wc->status == IBV_WC_SUCCESS ? "wrong bytes"
							     : ibv_wc_status_str(wc->status);
	return false;
}

/* `rounds` is what the slowest QP has done. */
static void
report(void)
{
	uint64_t rounds = UINT64_MAX;

	for (uint32_t i = 0; i < qp_count; i++)
		if (flows[i].rounds < rounds)
			rounds = flows[i].rounds;
	report_wanted = false;
	tell("{\"operations\": %" PRIu64 ", \"rounds\": %" PRIu64 ", \"failures\": %" PRIu64
	     ", \"first_failure\": \"%s\", \"longest_gap_ms\": %.3f}",
	     operations, rounds, failures, first_failure, longest_gap * 1e3);
	longest_gap = 0;
}

static void
on_signal(int number)
{
	*(number == SIGUSR1 ? &report_wanted : &stopping) = true;
}

static void
drive(const struct ibv_mr *remote, const void *theirs)
{
	double start = now(), last = start, guarded = start;
	uint32_t in_flight = qp_count;

	for (uint32_t i = 0; i < qp_count; i++)
		post_next(i, remote);
	while (in_flight != 0) {
		struct ibv_wc wcs[BURST];
		int count = ibv_poll_cq(cq, BURST, wcs);
		double time = now();

		REQUIRE(count >= 0);
		if (time - last > longest_gap)
			longest_gap = time - last;
		if (count != 0)
			last = time;
		if (last > guarded + 1) {
			guard_against_hang();
			guarded = last;
		}
		if (seconds != 0 && time > start + seconds)
			stopping = true;
		for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
			if (account(wc, theirs) && !stopping &&
			    flows[wc->wr_id].rounds < round_limit)
				post_next(wc->wr_id, remote);
			else
				in_flight--;
		}
		if (report_wanted)
			report();
	}
}

static int
be_client(struct meeting *meeting)
{
	const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
	const void *theirs;

	meet(&meeting->client, &meeting->server, map_pages(memory_size()),
	     mix_has(IBV_WR_RDMA_READ));
	await_stage(&meeting->server, CONNECTED);
	theirs = map_file(open(meeting->server.memory_path, O_RDWR), memory_size());
	REQUIRE(sigaction(SIGUSR1, &action, NULL) == 0 && sigaction(SIGTERM, &action, NULL) == 0);
	report();
	drive(&meeting->server.mr, theirs);
	report();
	meeting->client.stage = DONE;
	return failures != 0;
}

static void
parse_mix(char *list)
{
	static const char *const names[] = {"read", "write", "send", "atomic"};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
						     IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD};

	for (mix_count = 0; list != NULL; mix_count++) {
		REQUIRE(mix_count < MAX_MIX);
		mix[mix_count] = opcodes[choose(strsep(&list, ","), names, DIM(names))];
	}
}

static bool
parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{"qps", required_argument, NULL, 'q'},
		{"size", required_argument, NULL, 's'},
		{"mix", required_argument, NULL, 'm'},
		{"timeout", required_argument, NULL, 't'},
		{"retry-cnt", required_argument, NULL, 'c'},
		{"seconds", required_argument, NULL, 'S'},
		{"rounds", required_argument, NULL, 'r'},
		{"memory", required_argument, NULL, 'M'},
		{0},
	};
	int option;

	path = patient_path;
	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'q')
			qp_count = atoi(optarg);
		else if (option == 's')
			size = atoi(optarg);
		else if (option == 'm')
			parse_mix(optarg);
		else if (option == 't')
			path.timeout = atoi(optarg);
		else if (option == 'c')
			path.retry_cnt = atoi(optarg);
		else if (option == 'S')
			seconds = atof(optarg);
		else if (option == 'r')
			round_limit = atoll(optarg);
		else if (option == 'M')
			memory_file = optarg;
		else
			return false;
	}
	return argc - optind == 2 && qp_count != 0 && qp_count <= MAX_QPS && size != 0;
}

int
main(int argc, char **argv)
{
	static const char *const roles[] = {"client", "server"};
	struct meeting *meeting;

	if (!parse_options(argc, argv)) {
		fputs(help, stderr);
		return 2;
	}
	guard_against_hang();
	meeting = map_file(open(argv[optind + 1], O_RDWR | O_CREAT, 0600), sizeof(*meeting));
	return choose(argv[optind], roles, DIM(roles)) == 0 ? be_client(meeting) : serve(meeting);
}
