/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv get', 'put' and 'del'. */
#include <ctype.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/kv_clients.h"
#include "kv/record.h"
#include "uroce/commands.h"

#define REFUSED_PAUSE_US 20000

struct access {
	struct kv_clients clients;
	bool hex, one_sided;
	uint64_t version;
};

#define CLI_STRUCT struct access
/* clang-format off */
static const struct cli_option shared_options[] = {
	{"hex", NULL, "keys and values are in hexadecimal, both given and printed", CLI_FLAG(hex)},
	{CLI_INCLUDE(clients, kv_client_options)},
	{0},
};

static const struct cli_option get_options[] = {
	{"mode", NULL, "ask the server, or READ its memory (rpc)", CLI_CHOICE(one_sided, kv_modes)},
	{CLI_INCLUDE_ROWS(shared_options)},
	{0},
};

static const struct cli_option write_options[] = {
	{"if-version", "N", "only if the key has that version, as 'get --json' shows; 0 means "
	 "only if it is absent", CLI_NUMBER(version, 0, UINT64_MAX)},
	{CLI_INCLUDE_ROWS(shared_options)},
	{0},
};

static const struct cli_syntax get_syntax = {
	.usage = "uroce kv get KEY... [OPTION...]\n",
	.description =
		"Prints a value as it is; several, a line each. It fails if a key is absent.\n"
		"The server is 127.0.0.1 by default. Among several, a key's hash chooses.\n",
	.options = get_options,
	.example = "uroce kv get photo --device mlx5_0 --connect 10.0.0.2 > photo.jpg\n",
};

static const struct cli_syntax put_syntax = {
	.usage = "uroce kv put KEY [VALUE] [OPTION...]\n",
	.description =
		"Stores VALUE, or standard input: up to 1 MiB, under a key of up to 255 bytes.\n"
		"The server is 127.0.0.1 by default. Among several, a key's hash chooses.\n",
	.options = write_options,
	.example = "uroce kv put photo < photo.jpg\n",
};

static const struct cli_syntax del_syntax = {
	.usage = "uroce kv del KEY [OPTION...]\n",
	.description =
		"Deletes a key. It fails if that is absent.\n"
		"The server is 127.0.0.1 by default. Among several, a key's hash chooses.\n",
	.options = write_options,
	.example = "uroce kv del photo\n",
};
/* clang-format on */

/* Returns the operands. */
static char **
parse(const struct cli_syntax *syntax, int argc, char **argv, struct access *access)
{
	struct port_options *port = &access->clients.backend.port;
	char **operands = cli_parse(syntax, argc, argv, access);

	/* With no engine there is no EAL, and "--" just ends the options. */
	if (port->conf.port == NULL) {
		cli_use_dashes_for_operands();
		port->eal = NULL;
	}
	return operands;
}

/* Retries a refused connection for a second, since the server may only just have been started. */
static int
run(struct uroce_kv_client *client, enum uroce_kv_kind kind, struct uroce_kv_item *items,
    uint32_t count)
{
	uint64_t give_up_ns = clock_ns() + UROCE_SECOND;
	int error;

	while ((error = uroce_kv_run(client, kind, items, count)) == ECONNREFUSED &&
	       clock_ns() < give_up_ns)
		usleep(REFUSED_PAUSE_US);
	return error;
}

static void *
allocate(size_t size)
{
	void *bytes = malloc(size);

	if (bytes == NULL)
		exit(cli_failure("out of memory"));
	return bytes;
}

/* With --hex, decodes the text in place. Returns its length in bytes. */
static uint32_t
decode(const struct access *access, char *text, size_t len)
{
	uint32_t count = 0;

	if (!access->hex)
		return len;
	for (size_t at = 0; at < len; at += 2) {
		while (at < len && isspace((unsigned char)text[at]))
			at++;
		if (at == len)
			break;
		if (at + 1 == len || !isxdigit((unsigned char)text[at]) ||
		    !isxdigit((unsigned char)text[at + 1]))
			cli_usage_error(
				"with --hex, keys and values are pairs of hexadecimal digits");
		text[count++] = (char)strtol((char[]){text[at], text[at + 1], '\0'}, NULL, 16);
	}
	return count;
}

static struct uroce_kv_item
item_for(const struct access *access, char *key)
{
	struct uroce_kv_item item = {key, decode(access, key, strlen(key)),
				     .version = access->version};

	if (item.key_len > UROCE_KV_MAX_KEY)
		cli_usage_error("a key is at most %d bytes, not %u", UROCE_KV_MAX_KEY,
				item.key_len);
	return item;
}

static unsigned int
server_of(const struct access *access, const struct uroce_kv_item *item)
{
	return XXH3_64bits(item->key, item->key_len) % access->clients.count;
}

/* The caller frees the result. */
static char *
hex_of(const void *bytes, size_t len)
{
	char *text = allocate(2 * len + 1);

	text[0] = '\0';
	for (size_t i = 0; i < len; i++)
		snprintf(text + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
	return text;
}

/*
 * Adds the bytes under `name` if they are text. Otherwise `name` is null, and `hex_name` has them.
 */
static void
set_bytes(const struct access *access, json_t *object, const char *name, const char *hex_name,
	  const void *bytes, size_t len)
{
	json_t *text = bytes != NULL && !access->hex ? json_stringn(bytes, len) : NULL;

	json_object_set_new(object, name, text != NULL ? text : json_null());
	if (text == NULL && bytes != NULL) {
		char *hex = hex_of(bytes, len);

		json_object_set_new(object, hex_name, json_string(hex));
		free(hex);
	}
}

static json_t *
json_of(const struct access *access, const struct uroce_kv_item *item, bool with_value)
{
	json_t *object = json_pack("{sb sI}", "ok", item->error == 0, "version", item->version);

	set_bytes(access, object, "key", "key_hex", item->key, item->key_len);
	if (with_value)
		set_bytes(access, object, "value", "value_hex",
			  item->error == 0 ? item->value : NULL, item->len);
	return object;
}

static int
report_item_error(const struct access *access, const struct uroce_kv_item *item)
{
	char *key = access->hex ? hex_of(item->key, item->key_len) : strdup(item->key);

	if (item->version == 0)
		cli_failure("there is no key '%s'", key);
	else
		cli_failure("'%s' has version %" PRIu64 ", not %" PRIu64, key, item->version,
			    access->version);
	free(key);
	return CLI_FAILED;
}

static void
print_value(const struct access *access, const struct uroce_kv_item *item, bool is_line)
{
	uint32_t len = item->error == 0 ? item->len : 0;
	char *hex = access->hex ? hex_of(item->value, len) : NULL;

	fwrite(hex != NULL ? hex : item->value, hex != NULL ? 2 : 1, len, stdout);
	if (is_line || (item->error == 0 && (hex != NULL || isatty(STDOUT_FILENO))))
		putchar('\n');
	free(hex);
}

/* Sends one multi-get to each server. */
static int
fetch(struct access *access, struct uroce_kv_item *items, uint32_t count)
{
	for (unsigned int server = 0; server < access->clients.count; server++) {
		struct uroce_kv_item own[UROCE_KV_MAX_ITEMS];
		uint32_t places[UROCE_KV_MAX_ITEMS], own_count = 0;
		int error = 0;

		for (uint32_t i = 0; i < count; i++) {
			own[own_count] = items[places[own_count] = i];
			own_count += server_of(access, &items[i]) == server;
		}
		if (own_count != 0)
			error = run(access->clients.each[server],
				    access->one_sided ? UROCE_KV_READ : UROCE_KV_GET, own,
				    own_count);
		if (error != 0 && error != ENOENT)
			return cli_failure("%s", uroce_last_error());
		for (uint32_t i = 0; i < own_count; i++)
			items[places[i]] = own[i];
	}
	return CLI_DONE;
}

int
cmd_kv_get(int argc, char **argv)
{
	struct uroce_kv_item items[UROCE_KV_MAX_ITEMS];
	struct access access = {0};
	char **keys = parse(&get_syntax, argc, argv, &access);
	int count = 0, status;
	uint8_t *values;
	json_t *list;

	while (keys[count] != NULL)
		count++;
	if (count < 1 || count > UROCE_KV_MAX_ITEMS)
		cli_usage_error("give 1 to %d keys", UROCE_KV_MAX_ITEMS);
	values = allocate((size_t)count * UROCE_KV_MAX_VALUE);
	for (int i = 0; i < count; i++) {
		items[i] = item_for(&access, keys[i]);
		items[i].value = values + (size_t)i * UROCE_KV_MAX_VALUE;
		items[i].room = UROCE_KV_MAX_VALUE;
	}
	kv_clients_open(&access.clients);
	status = fetch(&access, items, count);
	kv_clients_close(&access.clients);
	count = status == CLI_DONE ? count : 0;
	list = count != 0 && access.clients.json ? json_array() : NULL;
	for (int i = 0; i < count; i++) {
		if (list != NULL)
			json_array_append_new(list, json_of(&access, &items[i], true));
		else
			print_value(&access, &items[i], count > 1);
		if (items[i].error != 0)
			status = report_item_error(&access, &items[i]);
	}
	if (list != NULL)
		cli_print_json(json_pack("{so}", "items", list));
	free(values);
	return status;
}

static int
change(struct access *access, enum uroce_kv_kind kind, struct uroce_kv_item *item)
{
	int error, status = CLI_DONE;

	kv_clients_open(&access->clients);
	error = run(access->clients.each[server_of(access, item)], kind, item, 1);
	if (error != 0 && error != ENOENT && error != EEXIST) {
		status = cli_failure("%s", uroce_last_error());
	} else {
		if (access->clients.json)
			cli_print_json(json_of(access, item, false));
		if (error != 0)
			status = report_item_error(access, item);
	}
	kv_clients_close(&access->clients);
	return status;
}

int
cmd_kv_put(int argc, char **argv)
{
	/*
	 * Room for a value in hexadecimal with a space after each pair, and one more byte to detect
	 * overflow.
	 */
	static char input[3 * UROCE_KV_MAX_VALUE + 1];
	struct access access = {0};
	char **operands = parse(&put_syntax, argc, argv, &access);
	struct uroce_kv_item item;
	size_t len;

	if (*operands == NULL)
		cli_usage_error("the key is missing");
	item = item_for(&access, *operands++);
	item.value = *operands != NULL ? *operands++ : input;
	cli_expect_end(operands);
	if (item.value == input && isatty(STDIN_FILENO))
		cli_usage_error("the value is missing: give it, or pipe it in");
	len = item.value == input ? fread(input, 1, sizeof(input), stdin) : strlen(item.value);
	if (ferror(stdin))
		return cli_failure("cannot read the value: %s", strerror(errno));
	if (len == sizeof(input) ||
	    (item.len = decode(&access, item.value, len)) > UROCE_KV_MAX_VALUE)
		return cli_failure("a value is at most %s", cli_size_text(UROCE_KV_MAX_VALUE).text);
	return change(&access, cli_given("if-version") ? UROCE_KV_SWAP : UROCE_KV_PUT, &item);
}

int
cmd_kv_del(int argc, char **argv)
{
	struct access access = {0};
	char **operands = parse(&del_syntax, argc, argv, &access);
	struct uroce_kv_item item;

	if (*operands == NULL)
		cli_usage_error("the key is missing");
	item = item_for(&access, *operands++);
	cli_expect_end(operands);
	return change(&access, cli_given("if-version") ? UROCE_KV_DELETE_IF : UROCE_KV_DELETE,
		      &item);
}
