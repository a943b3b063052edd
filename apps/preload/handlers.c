/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The engine in a program needs its own handlers for SIGSEGV and SIGBUS to come first. So it is
 * told whenever the program installs one. See lib/program/guard.c.
 */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>

/* liburoce and the drop-in libibverbs each have an engine, and may both be in one process. */
#define MAX_WATCHERS 4

void uroce_preload_watch_handlers(void (*changed)(int signal));

static void (*_Atomic watchers[MAX_WATCHERS])(int signal);
static _Atomic unsigned int watcher_count;

void
uroce_preload_watch_handlers(void (*changed)(int signal))
{
	unsigned int index = watcher_count++;

	if (index < MAX_WATCHERS)
		watchers[index] = changed;
}

static void
tell_watchers(int signal)
{
	/* A watcher answers by installing a handler, of which nobody need be told. */
	static __attribute__((tls_model("initial-exec"))) _Thread_local bool is_telling;
	int error = errno;

	if ((signal != SIGSEGV && signal != SIGBUS) || is_telling)
		return;
	is_telling = true;
	for (unsigned int i = 0; i < MAX_WATCHERS && watchers[i] != NULL; i++)
		watchers[i](signal);
	is_telling = false;
	errno = error;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int
sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	static __typeof__(sigaction) *_Atomic next;
	int result;

	if (next == NULL)
		next = (__typeof__(sigaction) *)dlsym(RTLD_NEXT, "sigaction");
	result = next(signal, action, old);
	if (action != NULL)
		tell_watchers(signal);
	return result;
}

sighandler_t
signal(int number, sighandler_t handler)
{
	static __typeof__(signal) *_Atomic next;
	sighandler_t old;

	if (next == NULL)
		next = (__typeof__(signal) *)dlsym(RTLD_NEXT, "signal");
	old = next(number, handler);
	tell_watchers(number);
	return old;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
