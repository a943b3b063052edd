/* SPDX-License-Identifier: BSD-3-Clause */

/* What 'uroce lab status' prints. */
#include <math.h>

#include "uroce/lab/lab.h"

/* An end is NULL for all of the other hosts. */
typedef void fault_fn(void *arg, unsigned int rail, const char *from, const char *to,
		      const struct uroce_lab_link *link);

static void
visit_trunk(const struct lab_state *state, unsigned int rail, unsigned int index, unsigned int port,
	    fault_fn *visit, void *arg)
{
	const struct uroce_lab_link *link = &state->trunks[rail][index][port];
	struct cli_text from, to;

	snprintf(from.text, sizeof(from.text), "s%u/%u", index + 1, port);
	uroce_cross_trunk(&index, &port);
	snprintf(to.text, sizeof(to.text), "s%u/%u", index + 1, port);
	if (!uroce_lab_link_is_perfect(link))
		visit(arg, rail, from.text, to.text, link);
}

static void
visit_faults(const struct lab_state *state, fault_fn *visit, void *arg)
{
	for (unsigned int rail = 0; rail < state->rail_count; rail++) {
		for (unsigned int index = 0; index < state->switch_count; index++)
			for (unsigned int port = 1; port <= UROCE_MAX_TRUNK_PORT; port++)
				visit_trunk(state, rail, index, port, visit, arg);
		for (unsigned int from = 0; from <= UROCE_LAB_ANY; from++)
			for (unsigned int to = 0; to <= UROCE_LAB_ANY; to++)
				if (!uroce_lab_link_is_perfect(&state->links[rail][from][to]))
					visit(arg, rail,
					      from != UROCE_LAB_ANY ? lab_host_name(from).text
								    : NULL,
					      to != UROCE_LAB_ANY ? lab_host_name(to).text : NULL,
					      &state->links[rail][from][to]);
	}
}

static struct uroce_gid_text
address_of(unsigned int rail, unsigned int host)
{
	struct uroce_address address = uroce_lab_address(rail, host);

	return uroce_gid_text(&address.gid);
}

static void
print_fault(void *arg, unsigned int rail, const char *from, const char *to,
	    const struct uroce_lab_link *link)
{
	printf("uroce%u, from %s to %s:%s", rail, from != NULL ? from : "all",
	       to != NULL ? to : "all", link->is_cut ? " cut" : "");
	if (link->loss != 0)
		printf(" loss %g%%", 100 * link->loss);
	if (link->delay_us != 0)
		printf(" delay %u us", link->delay_us);
	if (link->gbps != 0)
		printf(" rate %g Gb/s", link->gbps);
	putchar('\n');
}

void
lab_print_status(const struct lab_state *state)
{
	for (unsigned int host = 1; host <= state->host_count; host++) {
		printf("%-4s %-7s", lab_host_name(host).text,
		       lab_has(state->running, host) ? "running" : "killed");
		for (unsigned int rail = 0; rail < state->rail_count; rail++)
			printf(" %s", address_of(rail, host).text);
		putchar('\n');
	}
	visit_faults(state, print_fault, NULL);
}

static void
add_fault(void *faults, unsigned int rail, const char *from, const char *to,
	  const struct uroce_lab_link *link)
{
	json_array_append_new(faults, json_pack("{so ss? ss? sb sf si so}", "device",
						json_sprintf("uroce%u", rail), "from", from, "to",
						to, "cut", link->is_cut, "loss", link->loss,
						"delay_us", link->delay_us, "gbps",
						cli_json_real(link->gbps != 0 ? link->gbps : NAN)));
}

void
lab_print_status_json(const struct lab_state *state)
{
	json_t *hosts = json_array(), *faults = json_array();

	for (unsigned int host = 1; host <= state->host_count; host++) {
		json_t *addresses = json_array();

		for (unsigned int rail = 0; rail < state->rail_count; rail++)
			json_array_append_new(addresses, json_string(address_of(rail, host).text));
		json_array_append_new(
			hosts, json_pack("{ss sb so}", "name", lab_host_name(host).text, "running",
					 lab_has(state->running, host), "addresses", addresses));
	}
	visit_faults(state, add_fault, faults);
	cli_print_json(json_pack("{so so}", "hosts", hosts, "faults", faults));
}
