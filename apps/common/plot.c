/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/plot.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

#define WIDTH 860
#define LEFT 64
#define RIGHT 660
#define TOP 44
#define PANEL 220
#define GAP 24
#define BOTTOM 36
#define MAX_TICKS 6

/* Okabe and Ito's palette, whose colours people who are colour-blind can tell apart. */
static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#d55e00",
				      "#cc79a7", "#56b4e9", "#000000"};

/* Ends a <text> element that has been opened. */
static void
end_text(FILE *out, const char *text)
{
	for (; *text != '\0'; text++)
		fprintf(out, strchr("<>&", *text) != NULL ? "&#%d;" : "%c", *text);
	fputs("</text>\n", out);
}

/* The distance between ticks: 1, 2 or 5 times a power of ten. */
static double
tick_step(double max)
{
	double step = pow(10, floor(log10(max / MAX_TICKS)));

	return step * (max / step <= MAX_TICKS	     ? 1
		       : max / step <= 2 * MAX_TICKS ? 2
		       : max / step <= 5 * MAX_TICKS ? 5
						     : 10);
}

static double
x_to_pixels(const struct plot *plot, double x)
{
	double first = plot->x[0], last = plot->x[plot->point_count - 1];

	return LEFT + (RIGHT - LEFT) * (plot->x_is_logarithmic ? log(x / first) / log(last / first)
							       : x / last);
}

static void
draw_curve(FILE *out, const struct plot *plot, const double *y, const char *colour, int base,
	   double scale)
{
	fprintf(out, "<polyline fill='none' stroke='%s' stroke-width='1.5' points='", colour);
	for (size_t at = 0; at < plot->point_count; at++)
		fprintf(out, "%.1f,%.1f ", x_to_pixels(plot, plot->x[at]), base - y[at] * scale);
	fputs("'/>\n", out);
}

/* A dot that would fall on the previous one is left out. */
static void
draw_dots(FILE *out, const struct plot *plot, const struct plot_line *line, const char *colour,
	  int base, double scale)
{
	long last_x = -1, last_y = -1;

	fprintf(out, "<path stroke='%s' stroke-width='%d' stroke-linecap='round' d='", colour,
		line->strong ? 6 : 3);
	for (size_t at = 0; at < line->dot_count; at++) {
		long x = lround(x_to_pixels(plot, line->x[at])),
		     y = lround(base - line->y[at] * scale);

		if (x != last_x || y != last_y)
			fprintf(out, "M%ld %ldh0", x, y);
		last_x = x;
		last_y = y;
	}
	fputs("'/>\n", out);
}

/* A group has half a bar's room free on each side. */
static void
draw_bars(FILE *out, const struct plot *plot, const struct plot_panel *panel, size_t index,
	  int base, double scale)
{
	double group = (RIGHT - LEFT) / (double)plot->point_count,
	       bar = group / (double)(panel->line_count + 1);

	for (size_t at = 0; at < plot->point_count; at++) {
		double height = panel->lines[index].y[at] * scale;

		fprintf(out, "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s'/>\n",
			LEFT + group * (double)at + bar * ((double)index + 0.5), base - height,
			bar - 1, height, colours[index % UROCE_DIM(colours)]);
	}
}

static void
draw_lines(FILE *out, const struct plot *plot, const struct plot_panel *panel, int base,
	   double scale)
{
	int legend_y = base - PANEL + 12;

	for (size_t i = 0; i < panel->line_count; i++) {
		const struct plot_line *line = &panel->lines[i];
		const char *colour =
			line->strong && line->x == NULL ? "#222" : colours[i % UROCE_DIM(colours)];

		if (plot->groups != NULL)
			draw_bars(out, plot, panel, i, base, scale);
		else if (line->x != NULL)
			draw_dots(out, plot, line, colour, base, scale);
		else
			draw_curve(out, plot, line->y, colour, base, scale);
		if (line->name == NULL)
			continue;
		fprintf(out,
			"<path d='M%d %dh18' stroke='%s' stroke-width='3'/><text x='%d' "
			"y='%d'>",
			RIGHT + 12, legend_y - 4, colour, RIGHT + 36, legend_y);
		end_text(out, line->name);
		legend_y += 18;
	}
}

static void
draw_panel(FILE *out, const struct plot *plot, const struct plot_panel *panel, int base)
{
	double max = 1, step;
	int ticks;

	for (size_t i = 0; i < panel->line_count; i++)
		for (size_t at = 0; at < (panel->lines[i].x != NULL ? panel->lines[i].dot_count
								    : plot->point_count);
		     at++)
			max = fmax(max, panel->lines[i].y[at]);
	step = tick_step(max);
	ticks = (int)ceil(max / step - 0.05);
	for (int tick = 0; tick <= ticks; tick++) {
		int y = base - PANEL * tick / ticks;

		fprintf(out,
			"<path d='M%d %dH%d' stroke='%s'/><text x='%d' y='%d' "
			"text-anchor='end'>%g</text>\n",
			LEFT, y, RIGHT, tick == 0 ? "#888" : "#e4e4e4", LEFT - 6, y + 4,
			tick * step);
	}
	fprintf(out, "<text transform='translate(18 %d) rotate(-90)' text-anchor='middle'>",
		base - PANEL / 2);
	end_text(out, panel->y_label);
	if (panel->caption != NULL) {
		fprintf(out, "<text x='%d' y='%d'>", LEFT + 6, base - PANEL + 16);
		end_text(out, panel->caption);
	}
	draw_lines(out, plot, panel, base, PANEL / (ticks * step));
}

static void
draw_label(FILE *out, double x, int y, const char *text)
{
	fprintf(out, "<text x='%.0f' y='%d' text-anchor='middle'>", x, y);
	end_text(out, text);
}

static void
draw_ticks(FILE *out, const struct plot *plot, int y)
{
	double last = plot->x[plot->point_count - 1], step = tick_step(last);
	size_t ticks = plot->x_is_logarithmic ? plot->point_count : (size_t)(last / step + 1.001);

	for (size_t tick = 0; tick < ticks; tick++) {
		double x = plot->x_is_logarithmic ? plot->x[tick] : (double)tick * step;
		char text[32];

		snprintf(text, sizeof(text), "%g", x);
		draw_label(out, x_to_pixels(plot, x), y, text);
	}
}

static void
draw_x_axis(FILE *out, const struct plot *plot, int base)
{
	if (plot->groups == NULL)
		draw_ticks(out, plot, base + 18);
	for (size_t at = 0; plot->groups != NULL && at < plot->point_count; at++)
		draw_label(out,
			   LEFT + (RIGHT - LEFT) * ((double)at + 0.5) / (double)plot->point_count,
			   base + 18, plot->groups[at]);
	draw_label(out, (LEFT + RIGHT) / 2.0, base + 40, plot->x_label);
}

int
plot_write(const struct plot *plot, const char *path)
{
	int height = TOP + (int)plot->panel_count * (PANEL + GAP) + BOTTOM, base = TOP - GAP;
	FILE *out = fopen(path, "we");

	if (out == NULL)
		return errno;
	fprintf(out,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
		"font-family='sans-serif' font-size='13'>\n",
		WIDTH, height);
	fprintf(out,
		"<rect width='100%%' height='100%%' fill='white'/>\n<text x='%d' y='24' "
		"font-size='15' font-weight='bold'>",
		LEFT);
	end_text(out, plot->title);
	for (size_t i = 0; i < plot->panel_count; i++)
		draw_panel(out, plot, &plot->panels[i], base += GAP + PANEL);
	draw_x_axis(out, plot, base);
	fputs("</svg>\n", out);
	return fclose(out) == 0 ? 0 : errno;
}
