/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What rdma-core 56 added for adapters that have QP 0 and QP 1 on different devices. Ours has both,
 * and so is a pair with itself. The system's umad.h may lack these calls, so it is not included.
 */
#include <stdio.h>

#include "umad.h"
#include "verbs/ipc.h"

#define NAME_SIZE 20

struct ca_pair {
	char smi_name[NAME_SIZE];
	uint32_t smi_preferred_port;
	char gsi_name[NAME_SIZE];
	uint32_t gsi_preferred_port;
};

int umad_open_port(const char *ca_name, int portnum);
int umad_open_smi_port(const char *ca_name, int portnum);
int umad_get_smi_gsi_pairs(struct ca_pair pairs[], size_t max);
int umad_get_smi_gsi_pair_by_ca_name(const char *ca_name, uint8_t portnum, struct ca_pair *pair,
				     unsigned int enforce_smi);

int
umad_open_smi_port(const char *ca_name, int portnum)
{
	UMAD_FORWARD(umad_open_smi_port, (ca_name, portnum));
	return umad_open_port(ca_name, portnum);
}

static void
fill_pair(struct ca_pair *pair, uint32_t number)
{
	*pair = (struct ca_pair){.smi_preferred_port = 1, .gsi_preferred_port = 1};
	snprintf(pair->smi_name, NAME_SIZE, UROCE_DEVICE_PREFIX "%u", number);
	memcpy(pair->gsi_name, pair->smi_name, NAME_SIZE);
}

int
umad_get_smi_gsi_pairs(struct ca_pair pairs[], size_t max)
{
	size_t count = 0;

	UMAD_FORWARD(umad_get_smi_gsi_pairs, (pairs, max));
	for (; count < max && count < drop_in_umad_device_count(); count++)
		fill_pair(&pairs[count], count);
	return (int)count;
}

/* It returns 1 for a failure. */
int
umad_get_smi_gsi_pair_by_ca_name(const char *ca_name, uint8_t portnum, struct ca_pair *pair,
				 unsigned int enforce_smi)
{
	uint32_t number = 0;

	UMAD_FORWARD(umad_get_smi_gsi_pair_by_ca_name, (ca_name, portnum, pair, enforce_smi));
	if (portnum > 1 || (ca_name != NULL && uroce_device_number(ca_name, &number) != 0) ||
	    number >= drop_in_umad_device_count())
		return 1;
	fill_pair(pair, number);
	return 0;
}
