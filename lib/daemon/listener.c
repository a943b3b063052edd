/* SPDX-License-Identifier: BSD-3-Clause */

#include "daemon/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

static int
take_lock(struct uroce_listener *listener)
{
	struct stat status;

	snprintf(listener->lock_path, sizeof(listener->lock_path), "%s.lock",
		 listener->address.sun_path);
	for (;;) {
		listener->lock = open(listener->lock_path,
				      O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
		if (listener->lock < 0)
			return uroce_fail(errno,
					  "cannot make %s: %s; UROCE_SOCKET, or a tenant's socket "
					  "key, names another place",
					  listener->lock_path, strerror(errno));
		if (flock(listener->lock, LOCK_EX | LOCK_NB) != 0) {
			close(listener->lock);
			return uroce_fail(EADDRINUSE,
					  "another daemon is on %s: stop it, or set UROCE_SOCKET",
					  listener->address.sun_path);
		}
		/* A file with no links belongs to a daemon that has just left, so try again. */
		if (fstat(listener->lock, &status) != 0 || status.st_nlink != 0)
			return 0;
		close(listener->lock);
	}
}

static int
bind_socket(struct uroce_listener *listener, const struct group *group)
{
	const char *path = listener->address.sun_path;
	struct stat status;

	/* We hold the lock, so any socket here was left by a daemon that was killed. */
	if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
		return uroce_fail(EEXIST, "%s is there, and is not a socket: choose another path",
				  path);
	unlink(path);
	listener->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* The permissions are set before listen(), and nobody can connect until then. */
	if (listener->socket < 0 ||
	    bind(listener->socket, (void *)&listener->address, sizeof(listener->address)) != 0 ||
	    (group != NULL && chown(path, -1, group->gr_gid) != 0) ||
	    chmod(path, S_IRUSR | S_IWUSR | (group != NULL ? S_IRGRP | S_IWGRP : 0)) != 0 ||
	    lstat(path, &listener->bound) != 0 || listen(listener->socket, SOMAXCONN) != 0)
		return uroce_fail(errno, "cannot listen on %s: %s", path, strerror(errno));
	return 0;
}

/*
 * Fails if a daemon on a real port has died here. A local daemon must not replace it: its programs
 * would reach no other host, and it would keep the real one from restarting.
 */
static int
check_for_dead_daemon(const struct uroce_listener *listener)
{
	char port[128] = "";

	if (pread(listener->lock, port, sizeof(port) - 1, 0) <= 0)
		return 0;
	close(listener->lock);
	return uroce_fail(EHOSTDOWN,
			  "the daemon on port %s has died: start it again with 'uroce serve', or "
			  "remove %s to get a local one",
			  port, listener->lock_path);
}

int
uroce_listener_open(struct uroce_listener *listener, const struct sockaddr_un *address,
		    const char *group, bool is_on_demand)
{
	const struct group *entry = group != NULL ? getgrnam(group) : NULL;
	int error;

	listener->address = *address;
	listener->socket = -1;
	if (group != NULL && entry == NULL)
		return uroce_fail(EINVAL, "there is no group '%s'", group);
	if ((error = take_lock(listener)) != 0 ||
	    (is_on_demand && (error = check_for_dead_daemon(listener)) != 0))
		return error;
	error = bind_socket(listener, entry);
	if (error != 0)
		uroce_listener_close(listener, false);
	return error;
}

void
uroce_listener_set_port(const struct uroce_listener *listener, const char *port)
{
	if (ftruncate(listener->lock, 0) == 0)
		(void)!pwrite(listener->lock, port, strlen(port), 0);
}

/* Someone may have removed our file, and a newer daemon may have made its own with that name. */
static void
unlink_if_ours(const char *path, const struct stat *ours)
{
	struct stat found;

	if (lstat(path, &found) == 0 && found.st_dev == ours->st_dev &&
	    found.st_ino == ours->st_ino)
		unlink(path);
}

void
uroce_listener_close(struct uroce_listener *listener, bool on_purpose)
{
	struct stat lock;
	int error = errno;

	if (fstat(listener->lock, &lock) == 0 && (on_purpose || lock.st_size == 0)) {
		unlink_if_ours(listener->address.sun_path, &listener->bound);
		unlink_if_ours(listener->lock_path, &lock);
	}
	if (listener->socket >= 0)
		close(listener->socket);
	close(listener->lock);
	errno = error;
}
