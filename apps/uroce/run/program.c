/* SPDX-License-Identifier: BSD-3-Clause */

/* What can be known of a program before it starts. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/cli.h"
#include "uroce/run/run.h"
#include "verbs/missing_symbol.h"

#define DEFAULT_PATH "/bin:/usr/bin"

static bool
find_program(const char *name, char path[PATH_MAX], struct stat *status)
{
	const char *directories = getenv("PATH");
	int len;

	if (directories == NULL)
		directories = DEFAULT_PATH;
	snprintf(path, PATH_MAX, "%s", name);
	if (strchr(name, '/') != NULL)
		return stat(path, status) == 0;
	do {
		len = (int)strcspn(directories, ":");
		snprintf(path, PATH_MAX, "%.*s%s/%s", len, directories, len == 0 ? "." : "", name);
		if (access(path, X_OK) == 0 && stat(path, status) == 0 && S_ISREG(status->st_mode))
			return true;
		directories += len;
	} while (*directories++ != '\0');
	return false;
}

/* The loader ignores LD_PRELOAD for a program that gains rights. */
static const char *
privilege_of(const char *path, const struct stat *status)
{
	if ((status->st_mode & S_ISUID) && status->st_uid != getuid())
		return "is set-user-ID";
	if ((status->st_mode & S_ISGID) && status->st_gid != getgid())
		return "is set-group-ID";
	if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
		return "has file capabilities";
	return NULL;
}

/* Returns false unless it is an ELF file. `loader` is then empty if the program is static. */
static bool
read_loader(int fd, char loader[PATH_MAX], bool *is_64_bit)
{
	ElfW(Ehdr) file;
	ElfW(Phdr) segment;

	memset(loader, 0, PATH_MAX);
	if (pread(fd, &file, sizeof(file), 0) != sizeof(file) ||
	    memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
		return false;
	*is_64_bit = file.e_ident[EI_CLASS] == ELFCLASS64;
	for (size_t i = 0; *is_64_bit && i < file.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(file.e_phoff + i * file.e_phentsize)) == sizeof(segment) &&
		    segment.p_type == PT_INTERP)
			(void)!pread(fd, loader, UROCE_MIN(segment.p_filesz, PATH_MAX - 1),
				     (off_t)segment.p_offset);
	return true;
}

/* glibc's loader then binds the program's symbols and prints what is missing, as for 'ldd -d'. */
static _Noreturn void
trace_loading(const char *path, int output)
{
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	if (setenv("LD_TRACE_LOADED_OBJECTS", "1", true) == 0 && setenv("LD_WARN", "1", true) == 0)
		execl(path, path, NULL);
	_exit(1);
}

static bool
has_its_symbols(const char *path)
{
	bool has_all = true;
	char *line = NULL;
	size_t size = 0;
	FILE *trace;
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return true;
	if ((child = fork()) == 0)
		trace_loading(path, ends[1]);
	close(ends[1]);
	trace = fdopen(ends[0], "r");
	while (trace != NULL && getline(&line, &size, trace) > 0) {
		line[strcspn(line, "\t\n")] = '\0';
		if (has_all && uroce_names_missing_symbol(line)) {
			cli_failure("%s: %s. " UROCE_MISSING_SYMBOL_REMEDY, path, line);
			has_all = false;
		}
	}
	free(line);
	if (trace != NULL)
		fclose(trace);
	if (child > 0)
		waitpid(child, NULL, 0);
	return has_all;
}

int
run_execute(char **program)
{
	int status;

	execvp(*program, program);
	status = errno == ENOENT ? RUN_NOT_FOUND : RUN_CANNOT_EXECUTE;
	cli_failure("cannot run %s: %s", *program, strerror(errno));
	return status;
}

bool
run_check_program(const char *name)
{
	char path[PATH_MAX], loader[PATH_MAX];
	bool is_elf, is_64_bit = true;
	const char *obstacle;
	struct stat status;
	int fd;

	if (!find_program(name, path, &status) || !S_ISREG(status.st_mode))
		return true;
	obstacle = privilege_of(path, &status);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	is_elf = read_loader(fd, loader, &is_64_bit);
	if (fd >= 0)
		close(fd);
	if (obstacle == NULL && is_elf && strstr(loader, "/ld-linux") == NULL)
		obstacle = !is_64_bit	     ? "is a 32-bit program"
			   : *loader == '\0' ? "is statically linked"
					     : "is not built on glibc";
	if (obstacle == NULL)
		return !is_elf || has_its_symbols(path);
	cli_note("warning: %s %s, so it cannot load uroce's libraries and will not find the device",
		 path, obstacle);
	return true;
}
