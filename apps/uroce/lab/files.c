/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a lab's programs find around them. They share the machine's files, except for those that
 * tell one host from another: /proc, /dev/shm, /etc/hosts and the interfaces in /sys.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/paths.h"
#include "uroce/lab/lab.h"
#include "uroce/run/run.h"

#define SYSFS LAB_DIRECTORY "/sys"
#define BIN LAB_DIRECTORY "/bin"
#define RSH BIN "/uroce-rsh"
#define HOST_FILE LAB_DIRECTORY "/hostfile"
/* A link to the host's own socket. Launchers copy variables to other hosts, so its name is one. */
#define OWN_SOCKET LAB_DIRECTORY ".sock"
#define DIRECTORY_MODE 0755

/* So that mpirun places ranks on the hosts in turn, however many CPUs the machine has. */
static const char *const defaults[][2] = {
	{"OMPI_MCA_plm_rsh_agent", RSH},
	{"OMPI_MCA_orte_default_hostfile", HOST_FILE},
	{"OMPI_MCA_rmaps_base_mapping_policy", "node:oversubscribe"},
	{"OMPI_MCA_hwloc_base_binding_policy", "none"},
	{"PRTE_MCA_plm_ssh_agent", RSH},
	{"PRTE_MCA_prte_default_hostfile", HOST_FILE},
	{"PRTE_MCA_rmaps_default_mapping_policy", "node:oversubscribe"},
	{"PRTE_MCA_hwloc_default_binding_policy", "none"},
	{"HYDRA_LAUNCHER", "rsh"},
	{"HYDRA_LAUNCHER_EXEC", RSH},
	{"HYDRA_HOST_FILE", HOST_FILE},
	/* Otherwise UCX takes any two devices to reach each other, though they are on two rails. */
	{"UCX_IB_ROCE_LOCAL_SUBNET", "y"},
};

struct sockaddr_un
lab_socket_of(unsigned int host)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), LAB_DIRECTORY "/%s.sock",
		 lab_host_name(host).text);
	return address;
}

static bool
try_mount(const char *source, const char *target, const char *type, unsigned long flags)
{
	if (mount(source, target, type, flags, NULL) == 0)
		return true;
	uroce_set_error(
		errno, "cannot mount %s (%s)%s", target, strerror(errno),
		errno == EPERM
			? ": in a container, a lab needs --privileged; and inside another lab, root"
			: "");
	return false;
}

/* Only the interfaces come from the new sysfs, so that the mounts below /sys stay. */
static int
become_host(unsigned int host)
{
	const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	struct cli_text name = lab_host_name(host);

	if (!try_mount("proc", "/proc", "proc", flags) ||
	    !try_mount("sysfs", SYSFS, "sysfs", flags | MS_RDONLY) ||
	    !try_mount(SYSFS "/class/net", "/sys/class/net", NULL, MS_BIND) ||
	    !try_mount(SYSFS "/devices/virtual/net", "/sys/devices/virtual/net", NULL, MS_BIND))
		return errno;
	umount2(SYSFS, MNT_DETACH);
	if (sethostname(name.text, strlen(name.text)) != 0 ||
	    symlink(lab_socket_of(host).sun_path, OWN_SOCKET) != 0)
		return uroce_fail(errno, "cannot name a host: %s", strerror(errno));
	return 0;
}

static bool
finish_file(FILE *file)
{
	return file != NULL && (ferror(file) | fclose(file)) == 0;
}

/* The lab's names come first, and so win over the machine's own. */
static bool
write_host_names(unsigned int host_count)
{
	FILE *names = fopen(LAB_DIRECTORY "/hosts", "we"), *machines = fopen("/etc/hosts", "re");
	FILE *list = fopen(HOST_FILE, "we");
	bool has_names;

	for (unsigned int host = 0; names != NULL && list != NULL && host <= host_count; host++) {
		struct uroce_address address = uroce_lab_address(0, host);

		fprintf(names, "%s %s\n", uroce_gid_text(&address.gid).text,
			lab_host_name(host).text);
		if (host != UROCE_LAB_HEAD)
			fprintf(list, "%s\n", lab_host_name(host).text);
	}
	for (int byte; names != NULL && machines != NULL && (byte = getc(machines)) != EOF;)
		putc(byte, names);
	finish_file(machines);
	has_names = finish_file(names);
	return finish_file(list) && has_names;
}

/* As rsh does, it gives its words to a shell on the host. */
static bool
write_programs(const char *uroce)
{
	FILE *rsh;

	if (mkdir(BIN, DIRECTORY_MODE) != 0 || symlink(uroce, BIN "/uroce") != 0 ||
	    (rsh = fopen(RSH, "we")) == NULL)
		return false;
	fputs("#!/bin/sh\n"
	      "host=$1\n"
	      "shift\n"
	      "exec " BIN "/uroce lab exec \"$host\" -- /bin/sh -c \"$*\"\n",
	      rsh);
	return finish_file(rsh) && chmod(RSH, DIRECTORY_MODE) == 0;
}

int
lab_files_open(unsigned int host_count)
{
	char uroce[PATH_MAX];
	int log;

	umask(S_IWGRP | S_IWOTH);
	if (paths_find_uroce(uroce) != 0 || !try_mount(NULL, "/", NULL, MS_REC | MS_SLAVE) ||
	    !try_mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV))
		return errno;
	if (mkdir(LAB_DIRECTORY, DIRECTORY_MODE) != 0 || mkdir(SYSFS, DIRECTORY_MODE) != 0 ||
	    !write_host_names(host_count) || !write_programs(uroce) ||
	    (log = open(LAB_DIRECTORY "/log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)) < 0)
		return uroce_fail(errno, "cannot write the lab's files: %s", strerror(errno));
	dup2(log, STDERR_FILENO);
	close(log);
	if (!try_mount(LAB_DIRECTORY "/hosts", "/etc/hosts", NULL, MS_BIND))
		return errno;
	return become_host(UROCE_LAB_HEAD);
}

/* The lab's directory is under the head's /dev/shm, and stays in reach as the working directory. */
int
lab_files_enter(unsigned int host)
{
	if (unshare(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC) != 0 || chdir(LAB_DIRECTORY) != 0)
		return uroce_fail(errno, "cannot make a host's namespaces: %s", strerror(errno));
	if (!try_mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV))
		return errno;
	mkdir(LAB_DIRECTORY, DIRECTORY_MODE);
	return try_mount(".", LAB_DIRECTORY, NULL, MS_BIND) ? become_host(host) : errno;
}

int
lab_set_environment(unsigned int host)
{
	bool set = setenv("UROCE_SOCKET", OWN_SOCKET, true) == 0 &&
		   (getenv("HOSTNAME") == NULL ||
		    setenv("HOSTNAME", lab_host_name(host).text, true) == 0) &&
		   setenv("PATH", "/usr/bin:/bin", false) == 0 && run_prepend("PATH", BIN);

	for (size_t i = 0; set && i < UROCE_DIM(defaults); i++)
		set = setenv(defaults[i][0], defaults[i][1], false) == 0;
	return set ? run_set_environment() : cli_failure("out of memory");
}
