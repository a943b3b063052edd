/* SPDX-License-Identifier: BSD-3-Clause */

/* A server with a handler that counts words, and a client that calls it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uroce_engine.h>
#include <uroce_rpc.h>

#define COUNT_WORDS 1

/* A handler gets the requests that one poll found, from all clients, and replies once to each. */
static void
count_words(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	printf("a batch of %u\n", count);
	for (unsigned int i = 0; i < count; i++) {
		const char *text = requests[i]->data;
		uint32_t words = 0;

		for (uint32_t at = 0; at < requests[i]->len; at++)
			words += text[at] != ' ' && (at == 0 || text[at - 1] == ' ');
		if (words == 0)
			uroce_rpc_refuse(requests[i], EINVAL, "there are no words");
		else
			uroce_rpc_reply(requests[i], &words, sizeof(words));
	}
}

static void
print_reply(void *waiting, int error, const void *reply, uint32_t len)
{
	if (error != 0)
		printf("refused: %s\n", uroce_last_error());
	else
		printf("%u words\n", *(const uint32_t *)reply);
	--*(int *)waiting;
}

static void *
check(void *made)
{
	if (made == NULL) {
		fprintf(stderr, "%s\n", uroce_last_error());
		exit(1);
	}
	return made;
}

int
main(void)
{
	const char *texts[] = {"many records", "in one round trip", " "};
	struct uroce_engine *engine = check(
		uroce_eal_init(NULL) == 0 ? uroce_engine_create(&(struct uroce_engine_conf){0})
					  : NULL);
	/* On an RNIC: uroce_fabric_open_system("mlx5_0"), and no engine. */
	struct uroce_fabric *fabric = check(uroce_fabric_open(check(uroce_engine_open(engine, 0))));
	struct uroce_rpc_server *server = check(
		uroce_rpc_server_create(fabric, &(struct uroce_rpc_server_conf){.port = 7000}));
	struct uroce_rpc_client *client = check(uroce_rpc_client_create(
		fabric, &(struct uroce_rpc_client_conf){"127.0.0.1", 7000}));
	int waiting = 0;

	uroce_rpc_register(server, COUNT_WORDS, count_words, NULL);
	for (int i = 0; i < 3; i++) {
		struct uroce_rpc_call call = {COUNT_WORDS, texts[i], .len = strlen(texts[i]),
					      .done = print_reply, .arg = &waiting};

		waiting += uroce_rpc_start(client, &call) == 0;
	}
	while (waiting != 0) {
		uroce_engine_poll(engine);
		uroce_rpc_server_poll(server);
		uroce_rpc_client_poll(client);
	}
	return 0;
}
