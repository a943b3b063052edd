/* SPDX-License-Identifier: BSD-3-Clause */

/* Charts of lines, bars or dots, one above another, as SVG. */

#ifndef UROCE_PLOT_H
#define UROCE_PLOT_H

#include <stdbool.h>
#include <stddef.h>

struct plot_line {
	const char *name; /* NULL to leave it out of the legend */
	const double *y;
	bool strong;
	/*
	 * If the line has its own `x`, it is drawn as `dot_count` dots. The plot's `x` then gives
	 * only the range.
	 */
	const double *x;
	size_t dot_count;
};

struct plot_panel {
	const char *y_label;
	const struct plot_line *lines;
	size_t line_count;
	const char *caption; /* or NULL */
};

struct plot {
	const char *title, *x_label;
	const double *x; /* rising */
	size_t point_count;
	bool x_is_logarithmic; /* if so, each point gets a label */
	const struct plot_panel *panels;
	size_t panel_count;
	/*
	 * For a bar chart, in place of `x`: a name for each point. Each line is then one bar in
	 * each group.
	 */
	const char *const *groups;
};

/* Returns 0 or an errno. */
int plot_write(const struct plot *plot, const char *path);

#endif
