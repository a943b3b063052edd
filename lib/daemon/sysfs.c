/* SPDX-License-Identifier: BSD-3-Clause */

#include "daemon/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "device/context.h"

#define COUNTERS_EVERY_NS (100 * UROCE_MS)
#define FILE_MODE (S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH)
#define DIRECTORY_MODE (FILE_MODE | S_IXUSR | S_IXGRP | S_IXOTH)
#define WALK_DESCRIPTORS 8

static void
note_result(struct uroce_sysfs *sysfs, bool succeeded)
{
	if (!succeeded)
		sysfs->error = errno;
}

/* Returns the path from the root. The modes are set apart, since the umask must not apply. */
static const char *
make_parents(struct uroce_sysfs *sysfs, const char *path)
{
	char parent[PATH_MAX];

	path++;
	for (const char *end = strchr(path, '/'); end != NULL; end = strchr(end + 1, '/')) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(end - path), path);
		if (mkdirat(sysfs->root, parent, DIRECTORY_MODE) == 0)
			fchmodat(sysfs->root, parent, DIRECTORY_MODE, 0);
	}
	return path;
}

/* A file is written in place, since a program may hold it open and read it again. */
void
uroce_sysfs_write(struct uroce_sysfs *sysfs, const char *path, const char *format, ...)
{
	const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW;
	int fd = openat(sysfs->root, path + 1, flags, FILE_MODE), len;
	va_list args;

	if (fd < 0)
		fd = openat(sysfs->root, make_parents(sysfs, path), flags, FILE_MODE);
	va_start(args, format);
	len = fd >= 0 ? vdprintf(fd, format, args) : -1;
	va_end(args);
	note_result(sysfs, len >= 0 && ftruncate(fd, len) == 0 && fchmod(fd, FILE_MODE) == 0);
	if (fd >= 0)
		close(fd);
}

void
uroce_sysfs_link(struct uroce_sysfs *sysfs, const char *path, const char *target)
{
	note_result(sysfs, symlinkat(target, sysfs->root, make_parents(sysfs, path)) == 0 ||
				   errno == EEXIST);
}

static int
remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	remove(path);
	return 0;
}

void
uroce_sysfs_remove(struct uroce_sysfs *sysfs, const char *path)
{
	char whole[2 * PATH_MAX];

	snprintf(whole, sizeof(whole), "%s%s", sysfs->path, path);
	nftw(whole, remove_one, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* A relative path, which a daemon that is itself under 'uroce run' does not have redirected. */
static DIR *
open_kernels(const char *directory)
{
	int root = open("/", O_PATH | O_CLOEXEC);
	int fd = openat(root, directory + 1, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	close(root);
	return fd >= 0 ? fdopendir(fd) : NULL;
}

/* These links are only listed. A path that names a real device is not redirected. */
static void
list_rnics(struct uroce_sysfs *sysfs, const char *directory)
{
	DIR *kernels = open_kernels(directory);
	const struct dirent *entry;
	char path[PATH_MAX];

	while (kernels != NULL && (entry = readdir(kernels)) != NULL) {
		snprintf(path, sizeof(path), "%s/%s", directory, entry->d_name);
		if (*entry->d_name != '.')
			uroce_sysfs_link(sysfs, path, path);
	}
	if (kernels != NULL)
		closedir(kernels);
}

static uint32_t
first_free_uverbs(void)
{
	DIR *kernels = open_kernels(UROCE_SYSFS_VERBS);
	const struct dirent *entry;
	uint32_t first = 0, taken;

	while (kernels != NULL && (entry = readdir(kernels)) != NULL)
		if (sscanf(entry->d_name, "uverbs%u", &taken) == 1)
			first = UROCE_MAX(first, taken + 1);
	if (kernels != NULL)
		closedir(kernels);
	return first;
}

int
uroce_sysfs_open(struct uroce_tenant *tenant)
{
	tenant->sysfs = calloc(1, sizeof(*tenant->sysfs));
	if (tenant->sysfs == NULL)
		return uroce_fail(ENOMEM, "no memory for the daemon");
	snprintf(tenant->sysfs->path, PATH_MAX, "%s" UROCE_SYSFS_SUFFIX,
		 tenant->listener.address.sun_path);
	tenant->sysfs->root = -1;
	if (tenant->index == 0)
		tenant->daemon->first_uverbs = first_free_uverbs();
	return 0;
}

/* Only a directory of our own user is taken for one that a killed daemon has left. */
static bool
make_root(struct uroce_sysfs *sysfs)
{
	struct stat status;

	if (lstat(sysfs->path, &status) == 0 && S_ISDIR(status.st_mode) &&
	    status.st_uid == geteuid()) {
		uroce_sysfs_remove(sysfs, "/sys");
		uroce_sysfs_remove(sysfs, "/dev");
		rmdir(sysfs->path);
	}
	if (mkdir(sysfs->path, DIRECTORY_MODE) != 0)
		return false;
	sysfs->root = open(sysfs->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
	return sysfs->root >= 0 && fchmod(sysfs->root, DIRECTORY_MODE) == 0;
}

static void
update_counters(const struct uroce_tenant *tenant, bool all)
{
	struct uroce_sysfs *sysfs = tenant->sysfs;

	for (uint32_t i = 0; i < tenant->device_count; i++) {
		struct uroce_snapshot *now = malloc(sizeof(*now));

		note_result(sysfs, now != NULL);
		if (now == NULL)
			return;
		uroce_collect_tenant(&tenant->devices[i].port->engine->collector, tenant->index,
				     now);
		uroce_sysfs_write_counters(sysfs, now, all ? NULL : sysfs->devices[i].counted);
		free(sysfs->devices[i].counted);
		sysfs->devices[i].counted = now;
	}
}

static void
update_device(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device)
{
	const struct uroce_daemon_port *port = device->port;
	struct uroce_sysfs_state state = {.address_count = device->conf->address_count,
					  .link_up = uroce_port_is_up(port->engine->port)};
	struct uroce_sysfs_state *shown = &sysfs->devices[device->conf->number].shown;

	/* This changes only while the control thread waits for the lcore. */
	if (port->lab != NULL)
		state.link_up =
			!(port->lanes->page->settings.unplugged >> device->tenant->index & 1);
	if (port->subnet != NULL) {
		state.ib = device->conf->ib.port;
		state.addresses[0] = (struct uroce_address){
			uroce_ib_gid(&state.ib, uroce_device_guid(device->conf)),
			.framing = UROCE_FRAMING_GRH};
	} else {
		memcpy(state.addresses, device->conf->addresses, sizeof(state.addresses));
	}
	if (!sysfs->is_shown)
		uroce_sysfs_write_device(sysfs, device);
	if (!sysfs->is_shown || memcmp((char *)&state, (char *)shown, sizeof(state)) != 0) {
		*shown = state;
		uroce_sysfs_write_port(sysfs, device);
	}
}

/* Whether somebody has removed the directory, as a cleaner of /tmp may. */
static bool
is_removed(const struct uroce_sysfs *sysfs)
{
	struct stat status;

	return fstat(sysfs->root, &status) != 0 || status.st_nlink == 0;
}

int
uroce_sysfs_update(struct uroce_tenant *tenant, bool with_counters)
{
	struct uroce_sysfs *sysfs = tenant->sysfs;

	if (sysfs == NULL) {
		uroce_set_error(ENODEV, "the daemon is ending");
		return -1;
	}
	if (sysfs->root >= 0 && is_removed(sysfs)) {
		close(sysfs->root);
		sysfs->root = -1;
		sysfs->is_shown = false;
	}
	sysfs->error = sysfs->root >= 0 || make_root(sysfs) ? 0 : errno;
	for (uint32_t i = 0; sysfs->error == 0 && i < tenant->device_count; i++)
		update_device(sysfs, &tenant->devices[i]);
	if (sysfs->error == 0 && !sysfs->is_shown) {
		list_rnics(sysfs, UROCE_SYSFS_CLASS);
		list_rnics(sysfs, UROCE_SYSFS_VERBS);
		list_rnics(sysfs, UROCE_SYSFS_MAD);
		list_rnics(sysfs, UROCE_DEV_NODES);
	}
	if (sysfs->error == 0 && (with_counters || !sysfs->is_shown))
		update_counters(tenant, !sysfs->is_shown);
	if (with_counters)
		sysfs->counters_due_ns = tenant->daemon->now_ns + COUNTERS_EVERY_NS;
	sysfs->is_shown = sysfs->error == 0;
	if (sysfs->is_shown)
		return sysfs->root;
	uroce_set_error(sysfs->error, "the daemon cannot write %s: %s", sysfs->path,
			strerror(sysfs->error));
	return -1;
}

uint64_t
uroce_sysfs_advance(struct uroce_tenant *tenant)
{
	struct uroce_sysfs *sysfs = tenant->sysfs;

	if (sysfs == NULL || sysfs->counters_due_ns == 0)
		return UROCE_NEVER;
	if (tenant->client_count == 0 || !sysfs->is_shown) {
		sysfs->counters_due_ns = 0;
		return UROCE_NEVER;
	}
	if (tenant->daemon->now_ns >= sysfs->counters_due_ns) {
		update_counters(tenant, false);
		sysfs->counters_due_ns = tenant->daemon->now_ns + COUNTERS_EVERY_NS;
	}
	return sysfs->counters_due_ns;
}

void
uroce_sysfs_close(struct uroce_tenant *tenant)
{
	struct uroce_sysfs *sysfs = tenant->sysfs;

	if (sysfs->root >= 0) {
		/* If it has been removed, the name may now be a newer daemon's. */
		if (!is_removed(sysfs))
			uroce_sysfs_remove(sysfs, "");
		close(sysfs->root);
	}
	for (unsigned int i = 0; i < UROCE_MAX_DEVICES; i++)
		free(sysfs->devices[i].counted);
	free(sysfs);
	tenant->sysfs = NULL;
}
