/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Running a program on a host. Only the host's init can start one there, so the caller sends it all
 * that a child would inherit: first a struct launch with a memfd of texts and standard input, and
 * then the other two streams. After that the caller sends signals, and gets the status.
 */
#include <argz.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "uroce/lab/lab.h"
#include "uroce/run/run.h"

/* The texts are the working directory, the arguments and the environment, each with its NUL. */
struct launch {
	uint32_t argument_count;
	mode_t umask;
	sigset_t ignored, blocked;
	struct rlimit limits[RLIM_NLIMITS];
};

struct passed_signal {
	int number;
	int is_for_group;
};

static void
inherit(const struct launch *launch)
{
	umask(launch->umask);
	for (int i = 0; i < RLIM_NLIMITS; i++)
		setrlimit(i, &launch->limits[i]);
	for (int number = 1; number < NSIG; number++)
		signal(number, sigismember(&launch->ignored, number) == 1 ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &launch->blocked, NULL);
}

/* Returns only if it fails, with the exit status. */
static int
become_program(unsigned int host, const struct launch *launch, int texts_fd)
{
	off_t len = lseek(texts_fd, 0, SEEK_END);
	char *texts = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE, texts_fd, 0);
	size_t count = texts != MAP_FAILED ? argz_count(texts, len) : 0;
	char **words = calloc(count + 1, sizeof(*words)), **program = words + 1;

	cli_command = "lab exec";
	if (words == NULL || count <= launch->argument_count)
		exit(cli_failure("out of memory"));
	argz_extract(texts, len, words);
	clearenv();
	for (char **variable = program + launch->argument_count; *variable != NULL; variable++)
		putenv(*variable);
	program[launch->argument_count] = NULL;
	if (chdir(words[0]) != 0 && chdir("/") == 0)
		cli_note("warning: %s cannot enter %s, so the program starts in /",
			 lab_host_name(host).text, words[0]);
	if (lab_set_environment(host) != CLI_DONE)
		exit(CLI_FAILED);
	inherit(launch);
	return run_execute(program);
}

/* If the caller goes, so does the program, with its process group. */
static void
watch_program(int connection, pid_t child, int signals)
{
	struct pollfd fds[] = {{connection, POLLIN, 0}, {signals, POLLIN, 0}};
	struct passed_signal passed;
	int status;

	while (waitpid(child, &status, WNOHANG) != child) {
		poll(fds, UROCE_DIM(fds), -1);
		if (fds[1].revents != 0)
			(void)!read(signals, &(struct signalfd_siginfo){0},
				    sizeof(struct signalfd_siginfo));
		if (fds[0].revents == 0)
			continue;
		if (!uroce_message_receive(connection, &passed, sizeof(passed), NULL)) {
			passed = (struct passed_signal){SIGKILL, true};
			fds[0].fd = -1;
		}
		kill(passed.is_for_group ? -child : child, passed.number);
	}
	uroce_message_send(connection, &status, sizeof(status), NULL);
}

/* A process of its own does this for each program, so that no caller can hold up another. */
static _Noreturn void
serve_program(unsigned int host, int connection)
{
	struct uroce_fds first, second;
	struct launch launch;
	sigset_t all;
	pid_t child;

	/* A program may signal its parent, or every process. That must not lose its status. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);
	setsid();
	if (!uroce_message_receive(connection, &launch, sizeof(launch), &first) ||
	    !uroce_message_receive(connection, &(char){0}, 1, &second) ||
	    first.count + second.count != 2 * UROCE_MESSAGE_FDS || (child = fork()) < 0)
		_exit(CLI_FAILED);
	setpgid(child, child);
	if (child == 0) {
		dup2(first.fd[1], STDIN_FILENO);
		dup2(second.fd[0], STDOUT_FILENO);
		dup2(second.fd[1], STDERR_FILENO);
		_exit(become_program(host, &launch, first.fd[0]));
	}
	uroce_fds_close(&first);
	uroce_fds_close(&second);
	watch_program(connection, child, signalfd(-1, &all, SFD_CLOEXEC));
	_exit(CLI_DONE);
}

void
lab_serve_programs(unsigned int host, int socket)
{
	/* The kernel then reaps the children, and the orphans that process 1 inherits. */
	signal(SIGCHLD, SIG_IGN);
	for (int connection; (connection = lab_take(socket)) >= 0; close(connection))
		if (fork() == 0)
			serve_program(host, connection);
	_exit(CLI_DONE);
}

static void
describe_self(struct launch *launch, const sigset_t *blocked)
{
	struct sigaction action;

	launch->umask = umask(0);
	launch->blocked = *blocked;
	sigemptyset(&launch->ignored);
	for (int number = 1; number < NSIG; number++)
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			sigaddset(&launch->ignored, number);
	for (int i = 0; i < RLIM_NLIMITS; i++)
		getrlimit(i, &launch->limits[i]);
}

static bool
send_launch(int connection, char **program, const sigset_t *blocked)
{
	int texts = memfd_create("uroce-exec", MFD_CLOEXEC);
	struct launch launch = {0};
	char directory[PATH_MAX];
	bool sent;

	describe_self(&launch, blocked);
	sent = dprintf(texts, "%s%c",
		       getcwd(directory, sizeof(directory)) != NULL ? directory : "/", 0) > 0;
	for (; sent && program[launch.argument_count] != NULL; launch.argument_count++)
		sent = dprintf(texts, "%s%c", program[launch.argument_count], 0) > 0;
	for (char **variable = environ; sent && *variable != NULL; variable++)
		sent = dprintf(texts, "%s%c", *variable, 0) > 0;
	sent = sent &&
	       uroce_message_send(connection, &launch, sizeof(launch),
				  &(struct uroce_fds){2, {texts, STDIN_FILENO}}) &&
	       uroce_message_send(connection, "", 1,
				  &(struct uroce_fds){2, {STDOUT_FILENO, STDERR_FILENO}});
	close(texts);
	return sent;
}

/* Terminals, shells and timeout(1) send these to a whole process group, which we cannot see. */
static bool
is_for_group(int number)
{
	return number == SIGINT || number == SIGQUIT || number == SIGHUP || number == SIGTERM ||
	       number == SIGTSTP || number == SIGCONT || number == SIGWINCH;
}

/* The program has no controlling terminal, so job control stops it with SIGSTOP. */
static void
pass_signal(int connection, int signals)
{
	struct signalfd_siginfo info;
	struct passed_signal passed;

	if (read(signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGCHLD)
		return;
	passed = (struct passed_signal){info.ssi_signo == SIGTSTP ? SIGSTOP : (int)info.ssi_signo,
					is_for_group((int)info.ssi_signo)};
	uroce_message_send(connection, &passed, sizeof(passed), NULL);
	if (passed.number == SIGSTOP)
		raise(SIGSTOP);
}

int
lab_exec(int connection, unsigned int host, char **program)
{
	struct lab_request request = {.op = LAB_EXEC, UROCE_ALL_DEVICES, UINT64_C(1) << host};
	struct pollfd fds[] = {{connection, POLLIN, 0}, {-1, POLLIN, 0}};
	sigset_t all, blocked;
	int status;

	if (lab_call(connection, &request, NULL) != 0)
		return -1;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &blocked);
	fds[1].fd = signalfd(-1, &all, SFD_CLOEXEC);
	if (!send_launch(connection, program, &blocked)) {
		uroce_set_error(errno, "cannot start the program: %s", strerror(errno));
		return -1;
	}
	/* A pipe must end when the program closes it. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	while (poll(fds, UROCE_DIM(fds), -1) <= 0 || fds[0].revents == 0)
		if (fds[1].revents != 0)
			pass_signal(connection, fds[1].fd);
	if (uroce_message_receive(connection, &status, sizeof(status), NULL))
		return status;
	if (host == UROCE_LAB_HEAD)
		cli_note("the lab has ended, and with it %s", *program);
	else
		cli_note("%s has been killed, and with it %s", lab_host_name(host).text, *program);
	return W_EXITCODE(128 + SIGKILL, 0);
}
