/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/pcap_file.h"

#include <pcap/pcap.h>
#include <stdlib.h>
#include <time.h>

#include "base/error.h"

struct uroce_pcap_file {
	pcap_t *handle;
	pcap_dumper_t *dumper;
	int error; /* of the first write that failed */
};

struct uroce_pcap_file *
uroce_pcap_file_open(FILE *file)
{
	struct uroce_pcap_file *capture = calloc(1, sizeof(*capture));
	if (capture != NULL)
		capture->handle = pcap_open_dead_with_tstamp_precision(DLT_EN10MB, UINT16_MAX,
								       PCAP_TSTAMP_PRECISION_NANO);
	if (capture == NULL || capture->handle == NULL) {
		fclose(file);
		free(capture);
		return uroce_fail_null(ENOMEM, "no memory for a capture");
	}
	/* On failure this closes the file. */
	capture->dumper = pcap_dump_fopen(capture->handle, file);
	if (capture->dumper != NULL) {
		capture->error = pcap_dump_flush(capture->dumper) != 0 ? errno : 0;
		return capture;
	}
	pcap_close(capture->handle);
	free(capture);
	return uroce_fail_null(EIO, "cannot write the capture's header");
}

void
uroce_pcap_file_write(struct uroce_pcap_file *capture, struct rte_mbuf *const *mbufs,
		      unsigned int count)
{
	FILE *file = pcap_dump_file(capture->dumper);
	struct timespec now;

	flockfile(file);
	clock_gettime(CLOCK_REALTIME, &now);
	for (unsigned int i = 0; i < count; i++) {
		/* In a file of nanoseconds, they take the place of the microseconds. */
		struct pcap_pkthdr header = {
			{now.tv_sec, now.tv_nsec}, mbufs[i]->data_len, mbufs[i]->pkt_len};

		pcap_dump((u_char *)capture->dumper, &header,
			  rte_pktmbuf_mtod(mbufs[i], const u_char *));
	}
	/* So that a process that is killed leaves whole records. */
	if ((pcap_dump_flush(capture->dumper) != 0 || ferror(file)) && capture->error == 0)
		capture->error = errno;
	funlockfile(file);
}

int
uroce_pcap_file_close(struct uroce_pcap_file *capture)
{
	int error = pcap_dump_flush(capture->dumper) != 0 ? errno : capture->error;

	pcap_dump_close(capture->dumper);
	pcap_close(capture->handle);
	free(capture);
	return error == 0 ? 0 : uroce_fail(error, "the capture is incomplete: %s", strerror(error));
}
