/* SPDX-License-Identifier: BSD-3-Clause */

#include "program/guard.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>

#include "base/error.h"

#define MAX_GUARDS 16
/*
 * A program's handler may pass a fault on to the one that it replaced, which was ours. So each of
 * ours is a different function, and remembers the one that it has replaced.
 */
#define HANDLERS 16
/* These mean nothing for a fault. They tell one copy of this library the handlers of another. */
#define OUR_MARK (SA_NOCLDSTOP | SA_NOCLDWAIT)
/* A fault's address may be rounded down, or be that of a whole vector. */
#define ADDRESS_SLACK 4096

static struct uroce_guard guards[MAX_GUARDS];

static struct chain {
	int signal;
	unsigned int count;
	struct sigaction replaced[HANDLERS];
} chains[] = {{SIGSEGV}, {SIGBUS}};

/* Set while handlers are being changed. A handler may cause a change, so it is never waited for. */
static atomic_flag changing = ATOMIC_FLAG_INIT;

static void
escape_if_ours(const siginfo_t *info, const ucontext_t *context)
{
	uint64_t addr = (uintptr_t)info->si_addr;
	/* x86-64 names no address if it is not a canonical one, as an implicit region allows. */
	bool has_no_address = info->si_code == SI_KERNEL;

	for (struct uroce_guard *guard = guards; info->si_code > 0 && guard < guards + MAX_GUARDS;
	     guard++) {
		if (guard->len != 0 && pthread_equal(guard->thread, pthread_self()) &&
		    (has_no_address ||
		     addr + ADDRESS_SLACK - guard->addr < guard->len + 2 * ADDRESS_SLACK)) {
			pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
			/*
			 * The sanitizer has undone this for the handler, and would redo it on
			 * return.
			 */
			uroce_guard_hide_copies();
			siglongjmp(guard->escape, 1);
		}
	}
}

static void
pass_on(struct sigaction *replaced, int signal, siginfo_t *info, void *context)
{
	const struct sigaction action = *replaced;

	if (action.sa_handler == SIG_IGN && info->si_code <= 0)
		return;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		/* On return the fault happens again, and ends the process where it was. */
		atomic_flag_test_and_set(&changing);
		sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
		if (info->si_code <= 0)
			raise(signal);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		replaced->sa_handler = SIG_DFL;
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(signal, info, context);
	else
		action.sa_handler(signal);
}

#define HANDLER(index) \
	static void handle_##index(int signal, siginfo_t *info, void *context) \
	{ \
		escape_if_ours(info, context); \
		pass_on(&chains[signal == SIGBUS].replaced[index], signal, info, context); \
	}
#define NAME(index) handle_##index,
/* clang-format off */
#define EACH_HANDLER(X) \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
/* clang-format on */

EACH_HANDLER(HANDLER)

static void (*const handlers[HANDLERS])(int, siginfo_t *, void *) = {EACH_HANDLER(NAME)};

/* Which of our handlers is `top`, or has replaced it before. Else one that has not been used. */
static unsigned int
handler_for(const struct chain *chain, const struct sigaction *top)
{
	unsigned int index = 0;

	while (index < chain->count && handlers[index] != top->sa_sigaction &&
	       chain->replaced[index].sa_handler != top->sa_handler)
		index++;
	return index;
}

/* Unless `always`, a handler of another copy of this library is taken to lead to ours. */
static void
install(struct chain *chain, bool always)
{
	struct sigaction top, ours;
	unsigned int index;

	sigaction(chain->signal, NULL, &top);
	index = handler_for(chain, &top);
	if (index == HANDLERS || ((top.sa_flags & OUR_MARK) == OUR_MARK &&
				  (!always || handlers[index] == top.sa_sigaction)))
		return;
	if (handlers[index] != top.sa_sigaction)
		chain->replaced[index] = top;
	chain->count += index == chain->count;
	/* The program's handler must run with the mask and on the stack that it has asked for. */
	ours = chain->replaced[index];
	ours.sa_sigaction = handlers[index];
	ours.sa_flags =
		(ours.sa_flags & (SA_ONSTACK | SA_NODEFER | SA_RESTART)) | SA_SIGINFO | OUR_MARK;
	sigaction(chain->signal, &ours, NULL);
}

static void
install_both(bool always)
{
	if (atomic_flag_test_and_set(&changing))
		return;
	install(&chains[0], always);
	install(&chains[1], always);
	atomic_flag_clear(&changing);
}

void
uroce_guard_renew(void)
{
	install_both(false);
}

static void
on_handler_changed(int signal)
{
	if (!atomic_flag_test_and_set(&changing)) {
		install(&chains[signal == SIGBUS], true);
		atomic_flag_clear(&changing);
	}
}

static void
install_first(void)
{
	void (*watch)(void (*)(int)) =
		(void (*)(void (*)(int)))dlsym(RTLD_DEFAULT, "uroce_preload_watch_handlers");

	install_both(true);
	if (watch != NULL)
		watch(on_handler_changed);
}

void
uroce_guard_admit_thread(void)
{
	sigset_t faults;

	sigemptyset(&faults);
	sigaddset(&faults, SIGSEGV);
	sigaddset(&faults, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

/* Only the thread's own signal handler needs to see these stores, in order with the copy. */
static inline void
set_len(struct uroce_guard *guard, uint32_t len)
{
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(&guard->len, len, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void
begin(struct uroce_guard *guard, uint64_t addr, uint32_t len)
{
	atomic_store_explicit(&guard->thread, pthread_self(), memory_order_relaxed);
	atomic_store_explicit(&guard->addr, addr, memory_order_relaxed);
	set_len(guard, len);
}

static void
guarded_write(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	struct uroce_guard *guard = (struct uroce_guard *)mem;

	if (uroce_unlikely(copy->stream->failed))
		return;
	if (sigsetjmp(guard->escape, false) == 0) {
		begin(guard, copy->addr, copy->len);
		uroce_store_direct(copy->addr, copy->bytes, copy->len, copy->ends_message);
	} else {
		uroce_copy_failed(copy);
	}
	set_len(guard, 0);
}

static void
guarded_read(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	struct uroce_guard *guard = (struct uroce_guard *)mem;

	if (uroce_unlikely(copy->stream->failed))
		return;
	if (sigsetjmp(guard->escape, false) == 0) {
		begin(guard, copy->addr, copy->len);
		uroce_copy_payload(copy->bytes, (const void *)(uintptr_t)copy->addr, copy->len);
	} else {
		uroce_copy_failed(copy);
	}
	set_len(guard, 0);
}

static bool
guarded_atomic(struct uroce_mem *mem, uint64_t addr, const struct uroce_atomic *atomic,
	       uint64_t *original)
{
	struct uroce_guard *guard = (struct uroce_guard *)mem;

	if (sigsetjmp(guard->escape, false) != 0) {
		set_len(guard, 0);
		return false;
	}
	begin(guard, addr, sizeof(*original));
	*original = uroce_atomic_direct(addr, atomic);
	set_len(guard, 0);
	return true;
}

static bool
guarded_call(struct uroce_stream *stream, uint64_t addr, uint32_t len, uroce_access_fn *access,
	     void *arg)
{
	struct uroce_guard *guard = (struct uroce_guard *)stream->mem;

	if (uroce_unlikely(stream->failed))
		return false;
	if (sigsetjmp(guard->escape, false) != 0) {
		set_len(guard, 0);
		return false;
	}
	begin(guard, addr, len);
	access(arg, addr);
	set_len(guard, 0);
	return true;
}

/* Every copy has been made already. */
static void
flush_nothing(struct uroce_mem *mem)
{
}

struct uroce_guard *
uroce_guard_open(void)
{
	static const struct uroce_mem_ops ops = {
		guarded_write, guarded_read,	       guarded_atomic,	       flush_nothing,
		guarded_call,  .copies_at_once = true, .has_cpu_atomics = true};
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_first);
	uroce_guard_renew();
	for (struct uroce_guard *guard = guards; guard < guards + MAX_GUARDS; guard++) {
		if (!atomic_exchange(&guard->in_use, true)) {
			guard->mem = (struct uroce_mem){&ops, .is_mapped = true};
			return guard;
		}
	}
	return uroce_fail_null(ENOMEM, "a process can have engines of at most %d daemons",
			       MAX_GUARDS);
}

void
uroce_guard_close(struct uroce_guard *guard)
{
	guard->len = 0;
	guard->in_use = false;
}
