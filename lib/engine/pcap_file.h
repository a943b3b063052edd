/* SPDX-License-Identifier: BSD-3-Clause */

/* Frames into a pcap file. Writing locks and blocks: this is for looking, not for speed. */

#ifndef UROCE_ENGINE_PCAP_FILE_H
#define UROCE_ENGINE_PCAP_FILE_H

#include <rte_mbuf.h>

struct uroce_pcap_file;

/* Takes over `file`, even on failure. NULL, with a reason. */
struct uroce_pcap_file *uroce_pcap_file_open(FILE *file);
void uroce_pcap_file_write(struct uroce_pcap_file *capture, struct rte_mbuf *const *mbufs,
			   unsigned int count);
/* Returns 0, or the errno of a write that failed. */
int uroce_pcap_file_close(struct uroce_pcap_file *capture);

#endif
