/* SPDX-License-Identifier: BSD-3-Clause */

/* The parts of 'uroce run'. */

#ifndef UROCE_RUN_RUN_H
#define UROCE_RUN_RUN_H

#include <stdbool.h>

/* The exit statuses that a shell uses. */
#define RUN_CANNOT_EXECUTE 126
#define RUN_NOT_FOUND 127

/* environment.c: sets what selects our libraries and our device. Returns an enum cli_status. */
int run_set_environment(void);
/* Adds `first` at the head of the colon-separated list in a variable, unless it is there. */
bool run_prepend(const char *variable, const char *first);

/*
 * program.c: warns of a program that the libraries cannot reach. Returns false, having said why, if
 * it would not even load. It looks for the program as execvp() does.
 */
bool run_check_program(const char *name);
/* As execvp(). If that fails, it says why, and returns the exit status. */
int run_execute(char **program);

/* watch.c */

/* Ends this process by the signal that has ended a program for which it stands in. */
_Noreturn void run_die_of(int number);
/* Whether somebody is at a terminal, and waits for this command. */
bool run_is_attended(void);
/*
 * Forks, and returns in the child. The parent stands in for it, says at the end if the run of
 * `hold` has had no traffic, and ends as the child has.
 */
void run_watch(int hold, const char *name, bool expects_traffic);

#endif
