/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Programs share an XRC domain by opening one file. That works only within a lane, since a QP must
 * reach the memory of every SRQ's owner. A program on another lane would get a domain of its own
 * without knowing it, so it is told.
 */
#include "daemon/daemon_pvt.h"

struct uroce_xrc_claim {
	LIST_ENTRY(uroce_xrc_claim) link;
	struct uroce_client *client;
	struct uroce_xrc_file file;
};

/* Each claim is looked at for every other, so there must be few. */
#define MAX_CLAIMS 1024

static bool
share_a_lane(const struct uroce_client *one, const struct uroce_client *other)
{
	if (one->is_in_program || other->is_in_program)
		return one->is_in_program == other->is_in_program &&
		       one->process.pid == other->process.pid;
	return one->lcore == other->lcore;
}

static int
claim(struct uroce_client *client, const struct uroce_xrc_file *file)
{
	struct uroce_xrc_claim *other, *own;
	unsigned int users_claims = 0;

	LIST_FOREACH(other, &client->daemon->xrc_claims, link) {
		if (other->client->user != client->user || other->client->port != client->port ||
		    other->client->disconnected)
			continue;
		if (uroce_xrc_file_equal(&other->file, file) &&
		    !share_a_lane(other->client, client))
			return uroce_fail(
				EOPNOTSUPP,
				"this XRC domain is not shared with process %d. For that, "
				"run both with '--engine daemon', on a daemon with one lcore",
				other->client->process.pid);
		users_claims++;
	}
	own = users_claims < MAX_CLAIMS ? malloc(sizeof(*own)) : NULL;
	if (own == NULL)
		return uroce_fail(ENOMEM, "a user can have XRC domains open %d times by file",
				  MAX_CLAIMS);
	*own = (struct uroce_xrc_claim){.client = client, .file = *file};
	LIST_INSERT_HEAD(&client->daemon->xrc_claims, own, link);
	return 0;
}

/* One claim of that file, or with NULL all of the client's. */
static void
release(struct uroce_client *client, const struct uroce_xrc_file *file)
{
	struct uroce_xrc_claim *own, *next;

	for (own = LIST_FIRST(&client->daemon->xrc_claims); own != NULL; own = next) {
		next = LIST_NEXT(own, link);
		if (own->client == client &&
		    (file == NULL || uroce_xrc_file_equal(&own->file, file))) {
			LIST_REMOVE(own, link);
			free(own);
			if (file != NULL)
				return;
		}
	}
}

int
uroce_xrc_file_command(struct uroce_client *client)
{
	if (client->command.op == UROCE_CMD_CLAIM_XRC_FILE)
		return claim(client, &client->command.xrcd.file);
	release(client, &client->command.xrcd.file);
	return 0;
}

void
uroce_xrc_files_release(struct uroce_client *client)
{
	release(client, NULL);
}
