/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/foreign.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdalign.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"

/*
 * A message's last word must be stored last. The kernel copies our buffers of one call in order,
 * but promises no order within a buffer. So the last word is a buffer of its own. On a CPU that can
 * reorder stores, it is also a call of its own.
 */
#ifdef __x86_64__
#define STORES_STAY_IN_ORDER true
#else
#define STORES_STAY_IN_ORDER false
#endif

/*
 * The locks for atomics are chosen by the word's offset in its page. Two programs that map the same
 * word may have it at different addresses, but at the same offset.
 */
#define WORDS_IN_A_PAGE 512

static struct word_lock {
	pthread_mutex_t lock; /* zeroed, and so unlocked */
	_Atomic uint64_t writes;
} word_locks[WORDS_IN_A_PAGE];

static bool
follows(const struct uroce_copy *copy)
{
	return copy[-1].addr + copy[-1].len == copy->addr;
}

/* A call takes one range of the program. Returns the bytes moved before the first fault. */
static size_t
transfer_by_file(const struct uroce_foreign_mem *mem, const struct uroce_copy *copies,
		 unsigned int count, bool writing)
{
	struct iovec local[UROCE_FOREIGN_COPIES];
	size_t total = 0;

	for (unsigned int first = 0, end; first < count; first = end) {
		ssize_t len = 0, moved;

		for (end = first; end == first || (end < count && follows(&copies[end])); end++) {
			local[end] = (struct iovec){copies[end].bytes, copies[end].len};
			len += copies[end].len;
		}
		moved = (writing ? pwritev : preadv)(mem->fd, local + first, (int)(end - first),
						     (off_t)copies[first].addr);
		total += UROCE_MAX(moved, 0);
		if (moved != len)
			break;
	}
	return total;
}

/*
 * The kernel copies with "rep movsb". Some of Intel's CPUs do that a byte at a time if the source
 * seems to overlap the target, judged by their offsets in a page. So a last word is first moved to
 * the half of `page` in which its target is not, and away from that half's ends.
 */
static void *
place_apart(uint64_t page[WORDS_IN_A_PAGE], unsigned int index, const struct uroce_copy *word)
{
	const unsigned int half = WORDS_IN_A_PAGE / 2, margin = (half - UROCE_FOREIGN_COPIES) / 2;
	bool is_low = word->addr / sizeof(*page) % WORDS_IN_A_PAGE < half;

	return memcpy(&page[is_low * half + margin + index], word->bytes, word->len);
}

/*
 * Makes the copies in one system call, and returns the bytes moved before the first fault.
 *
 * Each range in the program costs as much as copying a few kilobytes, so adjacent ones are merged.
 * The first range is always the guard byte. A pid stays the same across exec(), but the new program
 * has no guard, so the call faults at once and nothing else is moved.
 */
static size_t
transfer(struct uroce_foreign_mem *mem, const struct uroce_copy *copies, unsigned int count,
	 bool writing)
{
	struct iovec local[1 + UROCE_FOREIGN_COPIES], remote[1 + UROCE_FOREIGN_COPIES];
	alignas(WORDS_IN_A_PAGE * sizeof(uint64_t)) uint64_t last_words[WORDS_IN_A_PAGE];
	unsigned int ranges = 1;
	uint8_t spare = 0;
	ssize_t moved;

	local[0] = (struct iovec){&spare, 1};
	remote[0] = (struct iovec){(void *)(uintptr_t)mem->guard, 1};

	if (mem->pid == 0)
		return transfer_by_file(mem, copies, count, writing);
	for (unsigned int i = 0; i < count; i++) {
		local[1 + i] = (struct iovec){copies[i].bytes, copies[i].len};
		if (writing && copies[i].ends_message)
			local[1 + i].iov_base = place_apart(last_words, i, &copies[i]);
		if (i != 0 && follows(&copies[i]))
			remote[ranges - 1].iov_len += copies[i].len;
		else
			remote[ranges++] =
				(struct iovec){(void *)(uintptr_t)copies[i].addr, copies[i].len};
	}
	moved = (writing ? process_vm_writev : process_vm_readv)(mem->pid, local, 1 + count, remote,
								 ranges, 0);
	if (moved > 0)
		return moved - 1;
	/*
	 * The program has named another tracer, become undumpable, lost its first thread, or ended.
	 * From now on only its file is used.
	 */
	mem->not_permitted = errno == EPERM;
	mem->pid = 0;
	return transfer_by_file(mem, copies, count, writing);
}

static void
flush(struct uroce_mem *base)
{
	struct uroce_foreign_mem *mem = (struct uroce_foreign_mem *)base;

	while (mem->count != 0) {
		unsigned int next = 0, left = 0;
		size_t moved = 0;

		if (mem->hooks->begin(mem)) {
			moved = transfer(mem, mem->queue, mem->count, mem->writing);
			mem->hooks->end(mem);
		}
		for (; next < mem->count && moved >= mem->queue[next].len; next++)
			moved -= mem->queue[next].len;
		if (next < mem->count)
			uroce_copy_failed(&mem->queue[next]);
		for (; next < mem->count; next++)
			if (!mem->queue[next].stream->failed)
				mem->queue[left++] = mem->queue[next];
		mem->count = left;
	}
}

static void
enqueue(struct uroce_mem *base, const struct uroce_copy *copy, bool writing)
{
	struct uroce_foreign_mem *mem = (struct uroce_foreign_mem *)base;

	if (mem->count == UROCE_FOREIGN_COPIES || mem->writing != writing)
		flush(base);
	mem->writing = writing;
	if (copy->len != 0 && !copy->stream->failed)
		mem->queue[mem->count++] = *copy;
}

/*
 * If the range is in a shared block, makes the queued copies, which must come first, and returns
 * the range's address in this process. Otherwise returns NULL.
 */
static uint8_t *
find_shared(struct uroce_mem *base, uint64_t addr, uint32_t len)
{
	const struct uroce_foreign_mem *mem = (struct uroce_foreign_mem *)base;

	for (const struct uroce_shared_block *block = mem->blocks;
	     block < mem->blocks + mem->block_count; block++) {
		if (addr - block->addr < block->size && len <= block->size - (addr - block->addr)) {
			flush(base);
			return block->mapped + (addr - block->addr);
		}
	}
	return NULL;
}

static void
write_later(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	uint8_t *shared = find_shared(mem, copy->addr, copy->len);
	struct uroce_copy body = *copy, last = *copy;

	if (shared != NULL) {
		if (!copy->stream->failed)
			uroce_store_direct((uintptr_t)shared, copy->bytes, copy->len,
					   copy->ends_message);
		return;
	}

	last.len = copy->ends_message ? uroce_last_word_size(copy->addr, copy->len) : 0;
	body.len -= last.len;
	body.ends_message = false;
	enqueue(mem, &body, true);
	if (!copy->ends_message)
		return;
	if (!STORES_STAY_IN_ORDER) {
		flush(mem);
		atomic_thread_fence(memory_order_release);
	}
	last.addr += body.len;
	last.bytes = (uint8_t *)last.bytes + body.len;
	enqueue(mem, &last, true);
}

static void
read_later(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	const uint8_t *shared = find_shared(mem, copy->addr, copy->len);

	if (shared != NULL)
		memcpy(copy->bytes, shared, copy->len);
	else
		enqueue(mem, copy, false);
}

static bool
try_shared(struct uroce_stream *stream, uint64_t addr, uint32_t len, uroce_access_fn *access,
	   void *arg)
{
	const uint8_t *shared = find_shared(stream->mem, addr, len);

	if (shared == NULL || stream->failed)
		return false;
	access(arg, (uintptr_t)shared);
	return true;
}

static bool
transfer_word(struct uroce_foreign_mem *mem, uint64_t addr, uint64_t *word, bool writing)
{
	return transfer(mem,
			&(struct uroce_copy){.addr = addr, .bytes = word, .len = sizeof(*word)}, 1,
			writing) == sizeof(*word);
}

/*
 * This is atomic among QPs, but not against the program's own CPU. Another thread may be changing
 * the same word for another context, hence the lock.
 *
 * The first read is the one that may wait for a missing page, so the lock is not held for it. The
 * read is repeated under the lock if another thread may have written meanwhile.
 */
static bool
change_word(struct uroce_foreign_mem *mem, uint64_t addr, const struct uroce_atomic *atomic,
	    uint64_t *original)
{
	struct word_lock *word = &word_locks[addr / sizeof(uint64_t) % WORDS_IN_A_PAGE];
	uint64_t writes = word->writes, result;
	bool done;

	if (!transfer_word(mem, addr, original, false))
		return false;
	if (uroce_atomic_result(atomic, *original) == *original)
		return true;
	pthread_mutex_lock(&word->lock);
	done = (word->writes == writes || transfer_word(mem, addr, original, false)) &&
	       ((result = uroce_atomic_result(atomic, *original)) == *original ||
		transfer_word(mem, addr, &result, true));
	word->writes++;
	pthread_mutex_unlock(&word->lock);
	return done;
}

static bool
atomic_now(struct uroce_mem *base, uint64_t addr, const struct uroce_atomic *atomic,
	   uint64_t *original)
{
	struct uroce_foreign_mem *mem = (struct uroce_foreign_mem *)base;
	const uint8_t *shared = find_shared(base, addr, sizeof(*original));
	bool done;

	if (shared != NULL) {
		*original = uroce_atomic_direct((uintptr_t)shared, atomic);
		return true;
	}
	if (!mem->hooks->begin(mem))
		return false;
	done = change_word(mem, addr, atomic, original);
	mem->hooks->end(mem);
	return done;
}

/* Of the files in /proc, only `mem` both opens for writing and accepts an offset above 2^63. */
bool
uroce_is_memory_file(int fd)
{
	const off_t beyond = INT64_MIN;
	struct statfs system;

	return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC &&
	       (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR && lseek(fd, beyond, SEEK_SET) == beyond;
}

int
uroce_foreign_init(struct uroce_foreign_mem *mem, pid_t pid, int fd, uint64_t nonce_at,
		   uint64_t nonce)
{
	static const struct uroce_mem_ops ops = {write_later, read_later, atomic_now, flush,
						 try_shared};
	uint64_t found;

	*mem = (struct uroce_foreign_mem){
		.mem.ops = &ops, .pid = pid, .fd = fd, .guard = nonce_at + sizeof(nonce)};
	if (transfer_word(mem, nonce_at, &found, false) && found == nonce)
		return 0;
	mem->pid = 0;
	if (transfer_word(mem, nonce_at, &found, false) && found == nonce)
		return 0;
	return uroce_fail(
		EPERM, "the daemon cannot reach this program's memory: ptrace limits forbid it, "
		       "and the program "
		       "could not open /proc/self/mem. Mount /proc, and do not run it set-user-ID");
}
