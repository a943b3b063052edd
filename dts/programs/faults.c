/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Registered memory that has been unmapped, protected or truncated, in a program that has its own
 * handlers for faults. The argument says when and how it installs them.
 */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "common.h"

/* The exit status if the program's handler is given a fault that is not its own. */
#define FOREIGN_FAULT 3

enum damage {
	UNMAPPED,
	PROTECTED,
	TRUNCATED,
	DAMAGES
};

static sigjmp_buf own_escape;
static volatile sig_atomic_t own_faults, expects_fault;
static struct sigaction replaced;

static void
on_fault(int number)
{
	if (!expects_fault)
		_exit(FOREIGN_FAULT);
	own_faults++;
	siglongjmp(own_escape, 1);
}

/* As a runtime does, it passes on what it does not know. */
static void
on_fault_or_pass_on(int number, siginfo_t *info, void *context)
{
	if (expects_fault || !(replaced.sa_flags & SA_SIGINFO))
		on_fault(number);
	replaced.sa_sigaction(number, info, context);
}

static void
install_handlers(void)
{
	static char stack[1 << 17];
	struct sigaction action = {.sa_sigaction = on_fault_or_pass_on,
				   .sa_flags = SA_SIGINFO | SA_ONSTACK};

	if (strcmp(argument, "signal") == 0) {
		signal(SIGSEGV, on_fault);
		signal(SIGBUS, on_fault);
		return;
	}
	REQUIRE(sigaltstack(&(stack_t){stack, 0, sizeof(stack)}, NULL) == 0);
	REQUIRE(sigaction(SIGSEGV, &action, &replaced) == 0);
	REQUIRE(sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_fault}, NULL) == 0);
}

/* Spoils the second half of a new region. */
static struct ibv_mr *
damaged_region(struct ibv_pd *pd, enum damage damage)
{
	const size_t half = END_SIZE / 2;
	int fd = memfd_create("region", 0);
	struct ibv_mr *mr;
	uint8_t *bytes;

	REQUIRE(ftruncate(fd, END_SIZE) == 0);
	mr = register_memory(
		pd, bytes = mmap(NULL, END_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
		END_SIZE);
	if (strcmp(argument, "after") == 0 || strcmp(argument, "signal") == 0)
		install_handlers();
	REQUIRE((damage == UNMAPPED    ? munmap(bytes + half, half)
		 : damage == PROTECTED ? mprotect(bytes + half, half, PROT_NONE)
				       : ftruncate(fd, half)) == 0);
	close(fd);
	return mr;
}

static void
check_own_fault(const struct ibv_mr *mr)
{
	int before = own_faults;

	expects_fault = true;
	if (sigsetjmp(own_escape, true) == 0)
		((volatile uint8_t *)mr->addr)[END_SIZE - 1] = 1;
	expects_fault = false;
	REQUIRE(own_faults == before + 1);
}

static void
check_request(enum damage damage, enum ibv_wr_opcode opcode, uint32_t length, bool is_remote)
{
	struct end near = open_end(), far = open_end();
	struct ibv_mr *bad = (connect_qps(near.qp, far.qp, &patient_path),
			      damaged_region(is_remote ? far.pd : near.pd, damage));
	struct request request = {opcode,
				  length,
				  is_remote ? near.mr : bad,
				  is_remote ? bad : far.mr,
				  END_SIZE - length,
				  END_SIZE - length};
	enum ibv_wc_status status;

	if (opcode == IBV_WR_SEND)
		post_receive(far.qp, request.remote, END_SIZE - length, length, 0);
	REQUIRE(post(near.qp, &request) == 0);
	status = await_completion(near.cq).status;
	if (is_remote ? status != IBV_WC_REM_OP_ERR && status != IBV_WC_REM_ACCESS_ERR
		      : status != IBV_WC_LOC_PROT_ERR)
		fail("damage %d, opcode %d, %u bytes, remote %d: %s", damage, opcode, length,
		     is_remote, ibv_wc_status_str(status));
	if (*argument != '\0' && strcmp(argument, "blocked") != 0)
		check_own_fault(bad);
	REQUIRE(ibv_dereg_mr(bad) == 0);
	close_end(&near);
	close_end(&far);
}

static void
requests(void)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						     IBV_WR_SEND};
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGALRM);
	if (strcmp(argument, "before") == 0)
		install_handlers();
	else if (strcmp(argument, "blocked") == 0)
		sigprocmask(SIG_BLOCK, &all, NULL);
	for (enum damage damage = 0; damage < DAMAGES; damage++) {
		for (int is_remote = 0; is_remote < 2; is_remote++) {
			for (size_t i = 0; i < DIM(opcodes); i++) {
				check_request(damage, opcodes[i], 64, is_remote);
				check_request(damage, opcodes[i], END_SIZE, is_remote);
			}
			check_request(damage, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(uint64_t),
				      is_remote);
		}
	}
	check_verbs();
}

/* With no handler of its own, the program dies of its own fault, or of the signal if it is sent. */
static void
crash(void)
{
	struct end end = open_looped_end();

	check_write(end.qp, end.mr);
	REQUIRE(mprotect(end.mr->addr, END_SIZE, PROT_NONE) == 0);
	if (strcmp(argument, "sent") == 0)
		raise(SIGSEGV);
	else
		*(volatile uint8_t *)end.mr->addr = 1;
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"requests", requests}, {"crash", crash}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
