/* SPDX-License-Identifier: BSD-3-Clause */

/* PSN against time, a panel for each of the most interesting flows. */
#include <errno.h>
#include <math.h>

#include "common/plot.h"
#include "uroce/analyze/analyze.h"

#define PANELS 4
#define MAX_POINTS 65536

/*
 * A sample of the points of one kind. When it is full, every other point is dropped, and from then
 * on half as many are taken.
 */
static struct sample {
	uint64_t seen;
	unsigned int halvings;
	size_t count;
	struct point {
		uint64_t time_ns;
		uint32_t flow;
		int32_t psn;
	} points[MAX_POINTS];
} samples[UROCE_POINTS];

static void
keep(void *arg, const struct uroce_flow *flow, enum uroce_point kind, uint64_t time_ns, int32_t psn)
{
	struct sample *sample = &samples[kind];

	if ((sample->seen++ & ((UINT64_C(1) << sample->halvings) - 1)) != 0)
		return;
	if (sample->count == MAX_POINTS) {
		for (size_t i = 0; i < MAX_POINTS / 2; i++)
			sample->points[i] = sample->points[2 * i];
		sample->count /= 2;
		sample->halvings++;
	}
	sample->points[sample->count++] = (struct point){time_ns, flow->index, psn};
}

void
analyze_chart_begin(struct uroce_analysis *analysis)
{
	analysis->on_point = keep;
}

/* Each point belongs to one flow, so all panels together need no more room than one sample. */
struct drawing {
	double x[UROCE_POINTS][MAX_POINTS], y[UROCE_POINTS][MAX_POINTS];
	size_t used[UROCE_POINTS];
	struct plot_line lines[PANELS][UROCE_POINTS];
	struct uroce_flow_text captions[PANELS];
	struct plot_panel panels[PANELS];
	size_t panel_count;
};

/* Returns whether the flow has any point. */
static bool
fill_panel(struct drawing *drawing, const struct uroce_flow *flow)
{
	static const char *const names[] = {"sent", "sent again", "gap", "NAK", "RNR NAK"};
	size_t at = drawing->panel_count, total = 0;

	for (int kind = 0; kind < UROCE_POINTS; kind++) {
		double *x = drawing->x[kind] + drawing->used[kind],
		       *y = drawing->y[kind] + drawing->used[kind];
		size_t count = 0;

		for (const struct point *point = samples[kind].points;
		     point < samples[kind].points + samples[kind].count; point++) {
			if (point->flow != flow->index)
				continue;
			x[count] = (double)point->time_ns / UROCE_MS;
			y[count++] = UROCE_MAX(point->psn, 0);
		}
		drawing->lines[at][kind] = (struct plot_line){count != 0 ? names[kind] : NULL, y,
							      kind > UROCE_POINT_RESENT, x, count};
		drawing->used[kind] += count;
		total += count;
	}
	drawing->captions[at] = uroce_flow_text(flow);
	drawing->panels[at] = (struct plot_panel){"PSN, from the first", drawing->lines[at],
						  UROCE_POINTS, drawing->captions[at].text};
	return total != 0;
}

int
analyze_chart_write(const struct analyze_report *report, const char *path)
{
	static struct drawing drawing;
	const struct uroce_analysis *analysis = report->analysis;
	const struct uroce_flow **ranked = analyze_rank(analysis);
	double range[] = {0,
			  fmax((double)(analysis->last_ns - analysis->first_ns) / UROCE_MS, 0.001)};
	size_t tried = 0;

	for (const struct uroce_flow **flow = ranked;
	     *flow != NULL && drawing.panel_count < PANELS && tried < 16 * PANELS; flow++)
		if ((*flow)->requests.started || (*flow)->responses.started) {
			drawing.panel_count += fill_panel(&drawing, *flow);
			tried++;
		}
	free(ranked);
	if (drawing.panel_count == 0)
		return ENODATA;
	return plot_write(&(struct plot){.title = report->name.text,
					 .x_label = "ms from the first frame",
					 .x = range,
					 .point_count = UROCE_DIM(range),
					 .panels = drawing.panels,
					 .panel_count = drawing.panel_count},
			  path);
}
