/* SPDX-License-Identifier: BSD-3-Clause */

/* Running a job and talking to its test. Nothing here uses an RDMA library. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "common.h"

/* A thread that is found asleep this often in a row, 2 ms apart, is taken to be blocked. */
#define SLEEPING_SAMPLES 40

_Thread_local const char *volatile last_check = "the start";
const char *argument = "";

void
fail(const char *format, ...)
{
	va_list arguments;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	fflush(stderr);
	_exit(1);
}

static void
on_alarm(int number)
{
	static const char words[] = "hung at or after ";
	const char *place = last_check;

	(void)!write(STDERR_FILENO, words, sizeof(words) - 1);
	(void)!write(STDERR_FILENO, place, strlen(place));
	_exit(1);
}

void
guard_against_hang(void)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
	alarm(PATIENCE);
}

static sigset_t
signal_from_test(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	return set;
}

int
run_job(int argc, char **argv, const struct job *jobs, size_t count)
{
	sigset_t set = signal_from_test();
	struct rlimit files;

	REQUIRE(sigprocmask(SIG_BLOCK, &set, NULL) == 0 && getrlimit(RLIMIT_NOFILE, &files) == 0);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0);
	guard_against_hang();
	if (argc > 2)
		argument = argv[2];
	for (size_t i = 0; argc > 1 && i < count; i++) {
		if (strcmp(argv[1], jobs[i].name) == 0) {
			jobs[i].run();
			return 0;
		}
	}
	fprintf(stderr, "Usage: %s JOB [ARGUMENT]\nThe jobs are:", argv[0]);
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, " %s", jobs[i].name);
	fputc('\n', stderr);
	return 2;
}

size_t
choose(const char *word, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(word, names[i]) == 0)
			return i;
	fail("'%s' is not one of the choices, such as '%s'", word, names[0]);
}

void
tell(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout);
}

void
await_test(void)
{
	sigset_t set = signal_from_test();

	alarm(0);
	REQUIRE(sigwait(&set, &(int){0}) == 0);
	guard_against_hang();
}

void
run_in_child(void (*run)(void))
{
	pid_t child = fork();
	int status;

	REQUIRE(child >= 0);
	guard_against_hang();
	if (child == 0) {
		run();
		_exit(0);
	}
	/* The child's guard comes first, as it can tell where the hang is. */
	alarm(PATIENCE + 5);
	REQUIRE(waitpid(child, &status, 0) == child);
	if (status != 0)
		fail("\nthe child ended with status %#x", status);
}

double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

void *
map_pages(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(bytes != MAP_FAILED);
	return bytes;
}

void
fill(void *bytes, size_t size, uint32_t seed)
{
	for (uint8_t *at = bytes; size-- > 0; at++) {
		seed = seed * 1664525 + 1013904223;
		*at = seed >> 24;
	}
}

bool
is_readable(int fd)
{
	return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) != 0;
}

void
await_readable(int fd)
{
	struct pollfd wanted = {fd, POLLIN, 0};

	REQUIRE(poll(&wanted, 1, -1) == 1 && wanted.revents == POLLIN);
}

void
set_nonblocking(int fd)
{
	REQUIRE(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0);
}

size_t
list_descriptors(int *fds, size_t room)
{
	DIR *directory = opendir("/proc/self/fd");
	const struct dirent *entry;
	size_t count = 0;

	REQUIRE(directory != NULL);
	while ((entry = readdir(directory)) != NULL) {
		if (entry->d_name[0] == '.' || atoi(entry->d_name) == dirfd(directory))
			continue;
		if (count < room)
			fds[count] = atoi(entry->d_name);
		count++;
	}
	closedir(directory);
	return count;
}

static void *
make_call(void *pointer)
{
	struct call *call = pointer;

	call->tid = gettid();
	call->result = call->run();
	call->error = errno;
	call->returned = true;
	return NULL;
}

void
start_call(struct call *call)
{
	call->tid = 0;
	call->returned = false;
	REQUIRE(pthread_create(&call->thread, NULL, make_call, call) == 0);
}

bool
is_sleeping(pid_t tid)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	file = fopen(path, "r");
	if (file == NULL)
		return false;
	(void)!fscanf(file, "%*d (%*[^)]) %c", &state);
	fclose(file);
	return state == 'S';
}

bool
falls_asleep(struct call *call)
{
	for (int samples = 0; samples < SLEEPING_SAMPLES && !call->returned; usleep(2000))
		samples = is_sleeping(call->tid) ? samples + 1 : 0;
	return !call->returned;
}

int
finish_call(struct call *call)
{
	REQUIRE(pthread_join(call->thread, NULL) == 0);
	errno = call->error;
	return call->result;
}
