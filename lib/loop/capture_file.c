/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/capture_file.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "loop/clock.h"
#include "loop/pcap.h"

struct capture_file {
	struct uroce_capture capture;
	FILE *out;
	bool is_infiniband;
	int error; /* of the first write that failed */
};

/* This follows every burst, so that a process that is killed leaves only whole frames. */
static void
flush(struct capture_file *file)
{
	if ((fflush(file->out) != 0 || ferror(file->out)) && file->error == 0)
		file->error = errno;
}

static void
write_burst(struct uroce_capture *capture, const struct uroce_capture_burst *burst)
{
	struct capture_file *file = UROCE_CONTAINER_OF(capture, struct capture_file, capture);
	uint64_t time_ns;

	flockfile(file->out);
	/* Under the lock, so that the times of several loops are in order. */
	time_ns =
		burst->relayed != NULL ? burst->relayed->time_ns : uroce_system_ns(CLOCK_REALTIME);
	if (burst->relayed != NULL && burst->relayed->missed != 0 && file->error == 0)
		file->error = ENOBUFS;
	for (unsigned int i = 0; i < burst->count; i++)
		uroce_pcap_add(file->out, file->is_infiniband, time_ns,
			       &(struct uroce_frame){burst->frames[i].data, burst->full_lens[i]},
			       burst->frames[i].len);
	flush(file);
	funlockfile(file->out);
}

struct uroce_capture *
uroce_capture_file_open(FILE *out, bool is_infiniband)
{
	struct capture_file *file = malloc(sizeof(*file));

	if (file == NULL) {
		fclose(out);
		return uroce_fail_null(ENOMEM, "no memory for a capture");
	}
	*file = (struct capture_file){{write_burst}, out, is_infiniband};
	uroce_pcap_begin(out, is_infiniband);
	flush(file);
	return &file->capture;
}

int
uroce_capture_file_close(struct uroce_capture *capture)
{
	struct capture_file *file = UROCE_CONTAINER_OF(capture, struct capture_file, capture);
	int error = file->error;

	fclose(file->out);
	free(file);
	return error == 0 ? 0 : uroce_fail(error, "the capture is incomplete: %s", strerror(error));
}
