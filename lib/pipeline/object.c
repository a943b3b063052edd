/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reading a program from its object file. DPDK has a loader for that too, but it would run in the
 * daemon, and it gives no reason for a refusal.
 */
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <rte_log.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "pipeline/pipeline.h"

static bool
has_relocations(Elf *elf, Elf_Scn *target)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) != NULL;)
		if (gelf_getshdr(section, &header) != NULL && header.sh_type == SHT_REL &&
		    header.sh_info == elf_ndxscn(target))
			return true;
	return false;
}

static Elf_Scn *
find_section(Elf *elf, const char *name)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	size_t names = 0;

	elf_getshdrstrndx(elf, &names);
	while ((section = elf_nextscn(elf, section)) != NULL) {
		const char *own = gelf_getshdr(section, &header) != NULL
					  ? elf_strptr(elf, names, header.sh_name)
					  : NULL;

		if (own != NULL && strcmp(own, name) == 0)
			break;
	}
	return section;
}

/* Returns the section's size, which is 0 if there is none. It is copied only if it fits. */
static size_t
copy_section(Elf_Scn *section, void *to, size_t room)
{
	const Elf_Data *data = section != NULL ? elf_getdata(section, NULL) : NULL;

	if (data == NULL || data->d_buf == NULL)
		return 0;
	if (data->d_size <= room)
		memcpy(to, data->d_buf, data->d_size);
	return data->d_size;
}

static int
extract(Elf *elf, const char *path, struct uroce_pipeline_code *code)
{
	Elf_Scn *function;
	GElf_Ehdr header;
	size_t size;

	if (gelf_getehdr(elf, &header) == NULL || header.e_machine != EM_BPF ||
	    header.e_ident[EI_DATA] != ELFDATA2LSB || elf_nextscn(elf, NULL) == NULL)
		return uroce_fail(ENOEXEC,
				  "%s is not an eBPF object: make one with " UROCE_PIPELINE_COMPILE,
				  path);
	function = find_section(elf, "uroce");
	size = copy_section(function, code->instructions, sizeof(code->instructions));
	if (size == 0)
		return uroce_fail(ENOEXEC, "%s has no function that is marked UROCE_PIPELINE",
				  path);
	if (size > sizeof(code->instructions))
		return uroce_fail(E2BIG, "%s has %zu instructions, and the limit is %d", path,
				  size / sizeof(*code->instructions), UROCE_PIPELINE_INSTRUCTIONS);
	code->count = size / sizeof(*code->instructions);
	if (has_relocations(elf, function))
		return uroce_fail(ENOEXEC,
				  "%s uses a global variable, a table or a function that is not "
				  "inline: a program has only its frame and its stack",
				  path);
	if (copy_section(find_section(elf, "uroce_counters"), code->names.counters,
			 sizeof(code->names.counters)) > sizeof(code->names.counters))
		return uroce_fail(E2BIG, "%s names more than %d counters", path,
				  UROCE_PIPELINE_COUNTERS);
	return 0;
}

/*
 * The verifier's lines start with the name of one of its functions, as "evaluate: ". DPDK 24.11
 * puts "BPF: " before that.
 */
static int
quote_verifier(const char *path, const char *line)
{
	const char *log = line + (strncmp(line, "BPF: ", 5) == 0 ? 5 : 0);
	int len = (int)strcspn(log, "\n");
	const char *colon = memrchr(log, ':', len);
	const char *start = memmem(log, len, ": ", 2);

	if (memmem(log, len, "loops detected", strlen("loops detected")) != NULL)
		return uroce_fail(ENOEXEC, "the verifier refuses %s: it has a loop", path);
	start = start != NULL && start != colon ? start + 2 : log;
	len -= (int)(start - log) + (len > 0 && log[len - 1] == ';');
	return uroce_fail(ENOEXEC, "the verifier refuses %s: %.*s%s", path, len, start,
			  memmem(start, len, "invalid opcode", strlen("invalid opcode")) != NULL
				  ? "; compile it with -mcpu=v2"
				  : "");
}

static int
verify(const char *path, const struct uroce_pipeline_code *code)
{
	char *text = NULL;
	FILE *log = open_memstream(&text, &(size_t){0});
	struct uroce_pipeline *trial;
	int error;

	if (log == NULL)
		return uroce_fail(ENOMEM, "no memory for the verifier");
	rte_openlog_stream(log);
	trial = uroce_pipeline_create(code, 0);
	error = trial != NULL ? 0 : errno;
	rte_openlog_stream(NULL);
	fclose(log);
	if (error == ENOEXEC)
		quote_verifier(path, text);
	uroce_pipeline_destroy(trial);
	free(text);
	return error;
}

int
uroce_pipeline_read(const char *path, struct uroce_pipeline_code *code)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), error;
	Elf *elf;

	if (fd < 0)
		return uroce_fail(errno, "cannot read %s: %s", path, strerror(errno));
	memset(code, 0, sizeof(*code));
	snprintf(code->names.program, sizeof(code->names.program), "%s", basename(path));
	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ, NULL);
	error = extract(elf, path, code);
	elf_end(elf);
	close(fd);
	return error != 0 ? error : verify(path, code);
}
