/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/nvme/settings.h"

#include <string.h>
#include <uuid/uuid.h>

#include "common/nvme_options.h"

#define SECTION "namespace"
#define MAX_SIZE (UINT64_C(1) << 62)

static void
take_size(struct cli_value value, void *target)
{
	struct namespace_settings *namespace = target;

	if (namespace->has_disk && namespace->conf.disk.path == NULL &&
	    namespace->conf.disk.size != 0)
		cli_usage_error("memory has its size already");
	if ((namespace->conf.disk.size = cli_size(value, MAX_SIZE)) == 0)
		cli_usage_error("a namespace cannot be empty");
}

static void
take_disk(struct cli_value value, void *target)
{
	struct namespace_settings *namespace = target;

	if (namespace->has_disk)
		cli_usage_error("a section has one file or memory: begin another [" SECTION
				" NAME]");
	namespace->has_disk = true;
	if (strcmp(value.name, "file") == 0) {
		namespace->conf.disk.path = value.text;
	} else {
		take_size(value, target);
	}
}

static void
take_block_size(struct cli_value value, void *target)
{
	uint32_t *size = target;

	*size = cli_size(value, UINT32_MAX);
	if (*size < 512 || *size > NVME_PAGE_SIZE || (*size & (*size - 1)) != 0)
		cli_usage_error("a block has 512, 1024, 2048 or 4096 bytes");
}

/* As a flag it has no value, and as a key it has. */
static void
take_read_only(struct cli_value value, void *target)
{
	*(bool *)target = value.text == NULL || cli_on_off(value);
}

static void
take_nqn(struct cli_value value, void *target)
{
	struct namespace_settings *namespace = target;

	if (namespace->conf.nqn != NULL && value.is_from_file == namespace->is_from_file)
		cli_usage_error("one namespace has two NQNs: put each after its own file");
	nvme_take_nqn(value, (void *)&namespace->conf.nqn);
}

static void
take_uuid(struct cli_value value, void *target)
{
	uuid_t uuid;

	if (uuid_parse(value.text, uuid) != 0 || uuid_is_null(uuid))
		cli_usage_error("'%s' is not a UUID: uuidgen makes one", value.text);
	*(const char **)target = value.text;
}

static void
take_host(struct cli_value value, void *target)
{
	struct nvme_namespace_conf *conf = target;

	if (conf->host_count == NVME_MAX_HOSTS)
		cli_usage_error("at most %d hosts can be given with one namespace", NVME_MAX_HOSTS);
	nvme_take_nqn(value, (void *)&conf->hosts[conf->host_count++]);
}

#define CLI_STRUCT struct namespace_settings
/* clang-format off */
const struct cli_option namespace_options[] = {
	{"file", "PATH", "a raw file or a block device", CLI_CALL(take_disk)},
	{"memory", "SIZE", "that much memory instead, which is lost at the end", CLI_CALL(take_disk)},
	{"size", "N", "make the file, or enlarge it; it is never shrunk", CLI_CALL(take_size)},
	{"block-size", "N", "512 to 4096 (512)", CLI_CUSTOM(conf.disk.block_size, take_block_size)},
	{"read-only", NULL, "refuse writes", CLI_CUSTOM(conf.disk.is_read_only, take_read_only)},
	{"uuid", "UUID", "what hosts know it by (one that belongs to the file)",
	 CLI_CUSTOM(conf.uuid, take_uuid)},
	{"nqn", "NAME", "its subsystem (that of the namespace before; or a name with its UUID)",
	 CLI_CALL(take_nqn)},
	{"allow-host", "NQN", "let only such hosts into its subsystem; may be repeated (all)",
	 CLI_CUSTOM(conf, take_host)},
	{0},
};
/* clang-format on */

static struct namespace_settings *
add_namespace(struct namespace_list *list, bool is_from_file)
{
	if (list->count == NVME_MAX_NAMESPACES)
		cli_usage_error("a target has at most %d namespaces", NVME_MAX_NAMESPACES);
	list->each[list->count] = (struct namespace_settings){.is_from_file = is_from_file};
	return &list->each[list->count++];
}

/* Flags apply to the latest namespace. A disk on the command line replaces those of the file. */
void
namespaces_take(struct cli_value value, void *target)
{
	static bool has_flags;
	struct namespace_list *list = target;
	struct namespace_settings *namespace;
	const struct cli_option *row = namespace_options;

	while (strcmp(row->name, value.name) != 0)
		row++;
	if (!value.is_from_file && row->take == take_disk && list->each->is_from_file) {
		if (has_flags)
			cli_usage_error("--%s replaces the file's namespaces, so put it first",
					row->name);
		list->count = 0;
	}
	if (!value.is_from_file && list->each->is_from_file && list->count > 1)
		cli_usage_error("--%s is for one namespace, and the file has several: set it there",
				row->name);
	has_flags |= !value.is_from_file;
	namespace = list->count != 0 ? &list->each[list->count - 1] : NULL;
	if (namespace == NULL || (row->take == take_disk && namespace->has_disk) ||
	    (value.is_from_file && namespace->section != NULL)) {
		namespace = add_namespace(list, value.is_from_file);
	}
	value.option = row;
	row->take(value, (char *)namespace + row->offset);
}

const struct cli_option *
namespaces_find_section(const char *section, void **target)
{
	struct namespace_list *list = *target;
	struct namespace_settings *namespace;

	if (strncasecmp(section, SECTION, strlen(SECTION)) != 0)
		return NULL;
	*target = namespace = add_namespace(list, true);
	if ((namespace->section = strdup(section)) == NULL)
		cli_usage_error("out of memory");
	return namespace_options;
}

void
namespaces_check(const struct namespace_list *list)
{
	for (const struct namespace_settings *each = list->each; each < list->each + list->count;
	     each++)
		if (!each->has_disk && each->section != NULL)
			cli_usage_error("[%s] has no file or memory", each->section);
		else if (!each->has_disk && each->is_from_file)
			cli_usage_error("a namespace's keys belong in its own [" SECTION " NAME]");
		else if (!each->has_disk)
			cli_usage_error("a namespace's options need a --file or --memory");
	if (list->count == 0)
		cli_usage_error("there is nothing to serve: give --file PATH");
}
