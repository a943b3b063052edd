/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A configuration file: it is refused as wrong usage, or gives settings that the engine can read.
 */
#include <ini.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cc/tuning.h"
#include "common/cli.h"
#include "common/port_options.h"
#include "input.h"
#include "wire/gid.h"

/* The command ends at a bad file, and leaves its memory to the system. Here both are undone. */
static struct {
	bool reading;
	jmp_buf refusal;
	FILE *file;
	char *values[4096];
	size_t value_count;
} process;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
_Noreturn void __real_exit(int status), __wrap_exit(int status);
char *__real_strndup(const char *text, size_t len), *__wrap_strndup(const char *text, size_t len);
int __real_ini_parse_stream(ini_reader reader, void *stream, ini_handler handler, void *user);
int __wrap_ini_parse_stream(ini_reader reader, void *stream, ini_handler handler, void *user);

void
__wrap_exit(int status)
{
	if (!process.reading)
		__real_exit(status);
	REQUIRE(status == CLI_USAGE);
	longjmp(process.refusal, 1);
}

char *
__wrap_strndup(const char *text, size_t len)
{
	char *copy = __real_strndup(text, len);

	if (process.reading)
		process.values[process.value_count++] = copy;
	return copy;
}

int
__wrap_ini_parse_stream(ini_reader reader, void *stream, ini_handler handler, void *user)
{
	int result;

	process.file = *(FILE **)stream;
	result = __real_ini_parse_stream(reader, stream, handler, user);
	process.file = NULL;
	return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void
read_file(char *path)
{
	static const struct cli_syntax syntax = {.options = port_options};
	struct uroce_address addresses[UROCE_MAX_GIDS];
	struct port_options port = {0};
	struct uroce_tuning tuning;
	uint32_t count;

	cli_parse(&syntax, 3, (char *[]){"serve", "--config", path, NULL}, &port);
	REQUIRE(uroce_tuning_parse(port.tuning.text, &tuning) == 0);
	REQUIRE(port.conf.gateways == NULL ||
		uroce_addresses_parse(port.conf.gateways, addresses, &count) == 0);
	REQUIRE(port.conf.addresses == NULL ||
		(uroce_addresses_parse(port.conf.addresses, addresses, &count) == 0 &&
		 count == port.addresses.count));
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("config", 0);
	char path[32];

	size = UROCE_MIN(size, UROCE_DIM(process.values));
	REQUIRE(write(fd, data, size) == (ssize_t)size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	cli_command = "serve";
	process.reading = true;
	if (setjmp(process.refusal) == 0)
		read_file(path);
	process.reading = false;
	if (process.file != NULL)
		fclose(process.file);
	process.file = NULL;
	while (process.value_count != 0)
		free(process.values[--process.value_count]);
	close(fd);
	return 0;
}
