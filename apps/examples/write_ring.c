/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sends messages by WRITE into a ring in the receiver's memory. The receiver polls a flag in the
 * next slot, so it posts no receive and sees no completion. The flag is the slot's last byte,
 * because RNICs and uroce place a message's last byte last.
 *
 *   cc write_ring.c peers.c $(pkg-config --cflags --libs uroce-engine)
 */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "peers.h"

#define RECEIVER 0
#define SLOTS 16
#define MESSAGES 10000

struct slot {
	char text[63];
	/* The flag. It changes with each lap of the ring, so no slot needs clearing. */
	_Atomic uint8_t lap;
};

struct memory {
	struct slot rings[PEERS][SLOTS]; /* at the receiver, for each sender */
	_Atomic uint8_t taken;		 /* at a sender: messages received, modulo 256 */
};

static int intact;

static struct slot
message(int sender, int index)
{
	struct slot slot = {.lap = index / SLOTS + 1};

	snprintf(slot.text, sizeof(slot.text), "message %d from peer %d", index, sender);
	return slot;
}

static void
send_all(struct peer *self, int number, const struct memory *mine)
{
	for (int i = 0; i < MESSAGES; i++) {
		struct slot slot = message(number, i);

		while ((uint8_t)(i - mine->taken) == SLOTS)
			sched_yield();
		peer_write(self, RECEIVER,
			   offsetof(struct memory, rings) +
				   (number * SLOTS + i % SLOTS) * sizeof(slot),
			   &slot, sizeof(slot));
	}
}

static void
receive(struct peer *self, int sender, int index, const struct memory *mine)
{
	const struct slot *slot = &mine->rings[sender][index % SLOTS], due = message(sender, index);

	while (slot->lap != due.lap)
		sched_yield();
	intact += strcmp(slot->text, due.text) == 0;
	/* Tell the sender twice in each lap, so that one WRITE frees half of its ring. */
	if ((index + 1) % (SLOTS / 2) == 0)
		peer_write(self, sender, offsetof(struct memory, taken), &(uint8_t){index + 1}, 1);
}

static void
talk(struct peer *self, int number, void *memory)
{
	if (number != RECEIVER) {
		send_all(self, number, memory);
		return;
	}
	for (int i = 0; i < MESSAGES; i++)
		for (int sender = RECEIVER + 1; sender < PEERS; sender++)
			receive(self, sender, i, memory);
}

int
main(void)
{
	run_peers(talk);
	printf("%d of %d messages arrived intact\n", intact, (PEERS - 1) * MESSAGES);
	return intact == (PEERS - 1) * MESSAGES ? 0 : 1;
}
