/* SPDX-License-Identifier: BSD-3-Clause */

/* The NVMe-oF targets, in a table and for Prometheus. Their reports are JSON already. */
#include <math.h>
#include <string.h>

#include "uroce/nvme/report.h"
#include "uroce/stat/stat.h"

static double
number_of(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);

	return json_is_number(value) ? json_number_value(value) : NAN;
}

static struct cli_line
text_of(const json_t *object, const char *key, const char *otherwise)
{
	const char *text = json_string_value(json_object_get(object, key));

	return cli_escape(text != NULL ? text : otherwise);
}

static unsigned int
print_namespace(const json_t *namespace)
{
	printf("  namespace %.0f of %s: %s, %s\n", number_of(namespace, "nsid"),
	       text_of(namespace, "nqn", "").text, text_of(namespace, "file", "memory").text,
	       cli_size_text(json_integer_value(json_object_get(namespace, "size"))).text);
	printf("    %-5s %14s %18s %8s %9s %9s\n", "", "commands", "bytes", "errors", "p50 us",
	       "p99 us");
	for (enum nvme_kind kind = 0; kind < NVME_KINDS; kind++) {
		const json_t *counters = json_object_get(namespace, nvme_kind_names[kind]);

		printf("    %-5s %14.0f %18.0f %8.0f %9s %9s\n", nvme_kind_names[kind],
		       number_of(counters, "commands"), number_of(counters, "bytes"),
		       number_of(counters, "errors"),
		       stat_figure(number_of(counters, "p50_us"), 1).text,
		       stat_figure(number_of(counters, "p99_us"), 1).text);
	}
	return 2 + NVME_KINDS;
}

unsigned int
stat_print_nvme(const json_t *targets)
{
	unsigned int lines = 0;

	for (size_t i = 0; i < json_array_size(targets); i++) {
		const json_t *target = json_array_get(targets, i);
		const json_t *namespaces = json_object_get(target, "namespaces");

		printf("\nNVMe-oF target on port %.0f, in process %.0f; controllers: %.0f\n",
		       number_of(target, "service"), number_of(target, "pid"),
		       number_of(target, "controllers"));
		lines += 2;
		for (size_t index = 0; index < json_array_size(namespaces); index++)
			lines += print_namespace(json_array_get(namespaces, index));
	}
	return lines;
}

struct series {
	const char *name, *key, *help;
	double scale; /* 0 for a counter */
};

/* A namespace is named by its UUID, which needs no escaping. */
static void
export_namespace(const struct series *series, const json_t *target, const json_t *namespace)
{
	struct cli_line uuid = text_of(namespace, "uuid", "");

	uuid.text[strspn(uuid.text, "0123456789abcdef-")] = '\0';
	for (enum nvme_kind kind = 0; kind < NVME_KINDS; kind++) {
		double value =
			number_of(json_object_get(namespace, nvme_kind_names[kind]), series->key);

		if (!isnan(value))
			printf("uroce_nvme_%s%s{pid=\"%.0f\",uuid=\"%s\",kind=\"%s\"} %.15g\n",
			       series->name, series->scale == 0 ? "_total" : "",
			       number_of(target, "pid"), uuid.text, nvme_kind_names[kind],
			       series->scale == 0 ? value : value * series->scale);
	}
}

void
stat_export_nvme(const json_t *targets)
{
	static const struct series all[] = {
		{"commands", "commands", "I/O commands that have completed"},
		{"bytes", "bytes", "their data"},
		{"errors", "errors", "those that have failed"},
		{"command_seconds", "seconds", "the sum of their latencies"},
		{"p50_seconds", "p50_us", "their median latency, since the start", 1e-6},
		{"p99_seconds", "p99_us", "their 99th percentile, since the start", 1e-6},
	};

	if (json_array_size(targets) == 0)
		return;
	stat_declare("nvme_", "controllers", false, "a target's controllers, one for each host");
	for (size_t i = 0; i < json_array_size(targets); i++)
		printf("uroce_nvme_controllers{pid=\"%.0f\"} %.0f\n",
		       number_of(json_array_get(targets, i), "pid"),
		       number_of(json_array_get(targets, i), "controllers"));
	for (const struct series *series = all; series < all + UROCE_DIM(all); series++) {
		stat_declare("nvme_", series->name, series->scale == 0, series->help);
		for (size_t i = 0; i < json_array_size(targets); i++) {
			const json_t *target = json_array_get(targets, i);
			const json_t *namespaces = json_object_get(target, "namespaces");

			for (size_t index = 0; index < json_array_size(namespaces); index++)
				export_namespace(series, target, json_array_get(namespaces, index));
		}
	}
}
