/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A message's last aligned word is stored last and whole. The word is put at the start of a page
 * that cannot be written, so the first store to it stops in a signal handler, which looks around.
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "talk.h"

#define BODY 104

TestSuite(last_word, .timeout = 60);

static const uint32_t sizes[] = {8, 4, 2, 1};
static size_t page;
static uint8_t *word;
static uint8_t source[BODY + 8];
static volatile sig_atomic_t faults, body_was_whole;

static bool
is_filled(const uint8_t *bytes, size_t len)
{
	while (len != 0 && bytes[len - 1] == TALK_FILL)
		len--;
	return len == 0;
}

/* A word that is stored in pieces has the rest of them yet to load, and will show the change. */
static void
on_fault(int number)
{
	faults++;
	body_was_whole = is_filled(word - BODY, BODY);
	memset(source, 0, sizeof(source));
	/* The fault is this thread's own, and came from a store. */
	mprotect(word, page, PROT_READ | PROT_WRITE); /* NOLINT(bugprone-signal-handler) */
}

static void
map_pages(void)
{
	page = sysconf(_SC_PAGESIZE);
	word = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	cr_assert_neq(word, MAP_FAILED);
	word += page;
	faults = 0;
	memset(source, TALK_FILL, sizeof(source));
	cr_assert_eq(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL), 0);
}

static void
protect_word(void)
{
	cr_assert_eq(mprotect(word, page, PROT_READ), 0);
}

static void
check_word(uint32_t size)
{
	cr_assert(faults == 1 && body_was_whole, "a word of %u was not last", size);
	cr_assert(is_filled(word, size) && word[size] == 0, "a word of %u was not whole", size);
	munmap(word - page, 2 * page);
}

Test(last_word, is_the_largest_that_is_aligned_and_inside_the_message)
{
	/* An address, a length, and the size. */
	static const uint32_t cases[][3] = {{0, 64, 8}, {3, 13, 8}, {0, 12, 4}, {1, 7, 4},
					    {0, 10, 2}, {5, 3, 2},  {0, 9, 1},	{7, 1, 1}};

	for (size_t i = 0; i < UROCE_DIM(cases); i++)
		cr_assert_eq(uroce_last_word_size(cases[i][0], cases[i][1]), cases[i][2], "%zu", i);
}

Test(last_word, is_stored_after_the_rest_and_in_one_piece)
{
	for (size_t i = 0; i < UROCE_DIM(sizes); i++) {
		map_pages();
		protect_word();
		uroce_store_direct((uintptr_t)word - BODY, source, BODY + sizes[i], true);
		atomic_signal_fence(memory_order_seq_cst);
		check_word(sizes[i]);
	}
}

Test(last_word, of_a_write_a_send_and_a_read_is_stored_after_the_rest)
{
	static const char *const messages[][3] = {{NULL, "WRITE_ONLY", NOTHING},
						  {"RECV", "SEND_ONLY", "1 SUCCESS"},
						  {"READ", "READ_ONLY", "1 SUCCESS"}};

	for (size_t i = 0; i < UROCE_DIM(sizes) * UROCE_DIM(messages); i++) {
		const char *const *message = messages[i / UROCE_DIM(sizes)];
		uint32_t size = sizes[i % UROCE_DIM(sizes)];

		talk_start();
		map_pages();
		talk.mr = uroce_reg_mr_iova(talk.pd, word - BODY, BODY + size, TALK_IOVA,
					    TALK_RIGHTS);
		protect_word();
		if (message[0] != NULL)
			post("%s len=%u", message[0], BODY + size);
		inject("%s psn=0 len=%u", message[1], BODY + size);
		completes("%s", message[2]);
		check_word(size);
		talk_skip();
		talk_close();
	}
}
