/* SPDX-License-Identifier: BSD-3-Clause */

/* Standing in for a program until it ends, in order to say whether it has used the device. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/cli.h"
#include "uroce/run/run.h"
#include "verbs/ipc_client.h"

/*
 * A job in the background is known by its process number, which must then be the program's. A
 * script's shell has no job control, and starts such jobs with SIGINT ignored.
 */
bool
run_is_attended(void)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);
	struct sigaction interrupt;

	return isatty(STDERR_FILENO) && (foreground <= 0 || foreground == getpgrp()) &&
	       sigaction(SIGINT, NULL, &interrupt) == 0 && interrupt.sa_handler != SIG_IGN;
}

/*
 * Passes on the signals that were sent to us. Those of the terminal reach the child by themselves.
 * A shell must see its job stop if the child stops itself, as an editor does.
 */
static int
wait_for(pid_t child, const sigset_t *signals)
{
	siginfo_t info;
	int status;

	for (;;) {
		if (waitpid(child, &status, WNOHANG | WUNTRACED) == child) {
			if (!WIFSTOPPED(status))
				return status;
			if (tcgetpgrp(STDERR_FILENO) == getpgrp())
				raise(SIGSTOP);
		} else if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
			   (info.si_code <= 0 || info.si_signo == SIGHUP) && info.si_pid != child) {
			kill(child, info.si_signo);
		}
	}
}

/* The child has left any core file that there is to be. */
_Noreturn void
run_die_of(int number)
{
	sigset_t only;

	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	exit(CLI_FAILED);
}

/* Returns whether there has been traffic. If not, it says so. */
static bool
report(int hold, const char *name)
{
	struct uroce_run_report run;

	if (!uroce_ipc_report_run(hold, &run))
		cli_note("the daemon has gone, so it is not known whether %s sent any packet",
			 name);
	else if (!run.opened_device)
		cli_note("%s opened no RDMA device, so nothing went through uroce", name);
	else if (!run.had_traffic)
		cli_note("%s opened the device, but sent no packet", name);
	else
		return true;
	return false;
}

void
run_watch(int hold, const char *name, bool expects_traffic)
{
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), child;
	sigset_t signals, before;
	bool had_traffic;
	int status;

	/* The signals of job control stop both processes as usual. */
	sigfillset(&signals);
	sigdelset(&signals, SIGTSTP);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, &before);
	child = fork();
	if (child < 0)
		exit(cli_failure("cannot run %s: %s", name, strerror(errno)));
	if (child == 0) {
		if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
			_exit(CLI_FAILED);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &before, NULL);
		return;
	}
	/* A pipe must end when the program closes it. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	status = wait_for(child, &signals);
	if (WIFSIGNALED(status))
		run_die_of(WTERMSIG(status));
	status = WEXITSTATUS(status);
	had_traffic = status == RUN_CANNOT_EXECUTE || status == RUN_NOT_FOUND || report(hold, name);
	exit(status == CLI_DONE && expects_traffic && !had_traffic ? CLI_FAILED : status);
}
