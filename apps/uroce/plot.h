/* SPDX-License-Identifier: BSD-3-Clause */

/* Charts of lines or bars, one above another, as SVG. */

#ifndef UROCE_PLOT_H
#define UROCE_PLOT_H

#include <stdbool.h>
#include <stddef.h>

struct plot_line {
	const char *name; /* NULL to leave it out of the legend */
	const double *y;
	bool strong;
};

struct plot_panel {
	const char *y_label;
	const struct plot_line *lines;
	size_t line_count;
};

struct plot {
	const char *title, *x_label;
	const double *x; /* rising */
	size_t point_count;
	bool x_is_logarithmic; /* and each point is labelled */
	const struct plot_panel *panels;
	size_t panel_count;
	/* In place of `x`, a name for each point: each line is then a bar in every group. */
	const char *const *groups;
};

/* Returns 0 or an errno. */
int plot_write(const struct plot *plot, const char *path);

#endif
