/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/nvme/report.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <sys/un.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "common/cli.h"
#include "common/clock.h"
#include "monitor/monitor.h"
#include "nvme/server.h"

#define SOCKET_NAME "uroce-nvme/"
#define TIMEOUT_SECONDS 2
#define RETRY_US 100000

const char *const nvme_kind_names[NVME_KINDS] = {"read", "write", "other"};

static int listener = -1;
static pthread_t thread;

/* The middle of the bucket that holds it, so it is right to an eighth. */
static json_t *
percentile_json(const uint64_t *latencies, uint64_t total, double share)
{
	uint64_t below = 0;

	for (unsigned int i = 0; total != 0 && i < NVME_LATENCY_BUCKETS; i++)
		if ((double)(below += latencies[i]) >= share * (double)total)
			return json_real((double)(nvme_bucket_start(i) + nvme_bucket_start(i + 1)) /
					 2e3);
	return json_null();
}

static json_t *
kind_json(const struct nvme_namespace *namespace, enum nvme_kind kind)
{
	uint64_t commands = 0, bytes = 0, errors = 0, total_ns = 0, timed = 0;
	uint64_t latencies[NVME_LATENCY_BUCKETS] = {0};

	for (unsigned int worker = 0; worker < NVME_MAX_WORKERS; worker++) {
		const struct nvme_counters *counters = &namespace->counters[worker][kind];

		commands += counters->commands;
		bytes += counters->bytes;
		errors += counters->errors;
		total_ns += counters->total_ns;
		for (unsigned int i = 0; i < NVME_LATENCY_BUCKETS; i++)
			latencies[i] += counters->latencies[i];
	}
	for (unsigned int i = 0; i < NVME_LATENCY_BUCKETS; i++)
		timed += latencies[i];
	return json_pack("{sI sI sI sf so so}", "commands", (json_int_t)commands, "bytes",
			 (json_int_t)bytes, "errors", (json_int_t)errors, "seconds",
			 (double)total_ns / 1e9, "p50_us", percentile_json(latencies, timed, 0.5),
			 "p99_us", percentile_json(latencies, timed, 0.99));
}

static json_t *
namespace_json(const struct nvme_namespace *namespace)
{
	const struct nvme_disk *disk = &namespace->disk;
	char uuid[UUID_STR_LEN];
	json_t *object;

	uuid_unparse_lower(namespace->uuid, uuid);
	object = json_pack("{ss si ss ss? sI sb}", "nqn", namespace->subsystem->nqn, "nsid",
			   namespace->nsid, "uuid", uuid, "file",
			   disk->path != NULL ? cli_escape(disk->path).text : NULL, "size",
			   (json_int_t)disk->size, "direct", disk->is_direct);
	for (enum nvme_kind kind = 0; kind < NVME_KINDS; kind++)
		json_object_set_new(object, nvme_kind_names[kind], kind_json(namespace, kind));
	return object;
}

static json_t *
target_json(const struct nvme_target *target)
{
	json_t *namespaces = json_array();

	for (unsigned int i = 0; i < target->subsystem_count; i++)
		for (uint32_t index = 0; index < target->subsystems[i]->namespace_count; index++)
			json_array_append_new(
				namespaces,
				namespace_json(target->subsystems[i]->namespaces[index]));
	return json_pack("{si si si so}", "pid", getpid(), "service", target->port, "controllers",
			 target->controller_count, "namespaces", namespaces);
}

/* Returns the peer's process, with a limit on waiting for it; or -1 if `is_trusted` refuses it. */
static pid_t
meet(int connection, bool (*is_trusted)(uid_t uid))
{
	const struct timeval limit = {TIMEOUT_SECONDS, 0};
	struct ucred peer;

	setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ==
				       0 &&
			       (is_trusted == NULL || is_trusted(peer.uid))
		       ? peer.pid
		       : -1;
}

static void *
serve(void *target)
{
	int connection;

	/* nvme_report_stop() makes it fail with EINVAL. */
	while ((connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL) {
		json_t *report;
		char *text;

		if (connection < 0) {
			usleep(RETRY_US);
			continue;
		}
		if (meet(connection, uroce_is_operator) >= 0) {
			if ((text = json_dumps(report = target_json(target), JSON_COMPACT)) != NULL)
				send(connection, text, strlen(text), MSG_NOSIGNAL);
			free(text);
			json_decref(report);
		}
		close(connection);
	}
	return NULL;
}

static socklen_t
address_of(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, SOCKET_NAME "%s", name);
	return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

int
nvme_report_start(const struct nvme_target *target)
{
	struct sockaddr_un address;
	char name[32];
	socklen_t len;

	/* The process id is not enough: containers that share a network can have the same one. */
	snprintf(name, sizeof(name), "%d.%" PRIx64, getpid(), clock_ns());
	len = address_of(name, &address);
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (bind(listener, (void *)&address, len) == 0 && listen(listener, SOMAXCONN) == 0 &&
	    (errno = pthread_create(&thread, NULL, serve, (void *)target)) == 0)
		return 0;
	return uroce_fail(errno, "cannot offer the counters: %s", strerror(errno));
}

void
nvme_report_stop(void)
{
	shutdown(listener, SHUT_RDWR);
	pthread_join(thread, NULL);
	close(listener);
}

static void
fetch(const char *name, pid_t wanted, json_t *reports)
{
	int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	FILE *stream = fdopen(connection, "r");
	struct sockaddr_un address;
	socklen_t len = address_of(name, &address);
	json_t *report = NULL;

	meet(connection, NULL);
	if (stream != NULL && connect(connection, (void *)&address, len) == 0 &&
	    (wanted == 0 || meet(connection, NULL) == wanted))
		report = json_loadf(stream, 0, NULL);
	if (json_is_array(json_object_get(report, "namespaces")))
		json_array_append(reports, report);
	json_decref(report);
	if (stream != NULL)
		fclose(stream);
}

json_t *
nvme_reports_fetch(pid_t pid)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	json_t *reports = json_array();
	char line[512];

	while (sockets != NULL && fgets(line, sizeof(line), sockets) != NULL) {
		char *name = strstr(line, " @" SOCKET_NAME);

		/* Accepted connections show the name too. Only the listener has this flag. */
		if (name != NULL && strstr(line, " 00010000 ") != NULL)
			fetch(strtok(name + strlen(" @" SOCKET_NAME), "\n") ?: "", pid, reports);
	}
	if (sockets != NULL)
		fclose(sockets);
	return reports;
}
