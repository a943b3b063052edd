/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Counts its own runs in a key of 'uroce kv serve', with compare-and-swap. It needs no DPDK.
 *
 *   kv_client ADDRESS           through the daemon
 *   kv_client ADDRESS mlx5_0    through an RNIC
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <uroce_kv.h>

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
main(int argc, char **argv)
{
	if (argc != 2 && argc != 3) {
		fputs("Usage: kv_client ADDRESS [DEVICE]\n", stderr);
		return 2;
	}
	struct uroce_fabric *fabric =
		check(argc == 3 ? uroce_fabric_open_system(argv[2])
				: uroce_fabric_open(check(uroce_open_device())));
	struct uroce_kv_client *client = check(uroce_kv_client_create(
		fabric, &(struct uroce_rpc_client_conf){.address = argv[1]}));
	unsigned int runs;
	int error;

	do {
		struct uroce_kv_item item = {"runs", 4, &runs, .room = sizeof(runs)};

		/* The get leaves the version in the item, and the swap needs it unchanged. */
		runs = 0;
		error = uroce_kv_run(client, UROCE_KV_GET, &item, 1);
		if (error != 0 && error != ENOENT)
			break;
		runs++;
		item.len = sizeof(runs);
		error = uroce_kv_run(client, UROCE_KV_SWAP, &item, 1);
	} while (error == EEXIST);

	if (error == 0)
		printf("run number %u\n", runs);
	else
		fprintf(stderr, "%s\n", uroce_last_error());
	uroce_kv_client_destroy(client);
	uroce_fabric_close(fabric);
	return error != 0;
}
