/* SPDX-License-Identifier: BSD-3-Clause */

/* The names of enumerators, and the conversions of link rates. */
#include "queue/entry.h"
#include "uroce.h"

#define NAME_OF(names, value) \
	((unsigned int)(value) < UROCE_DIM(names) && (names)[value] != NULL ? (names)[value] \
									    : "unknown")

const char *
ibv_wc_status_str(enum ibv_wc_status status)
{
	return uroce_wc_status_str(status);
}

/* NOLINTNEXTLINE(readability-redundant-declaration): rdma-core 44 does not have it */
const char *ibv_wr_opcode_str(enum ibv_wr_opcode opcode);

const char *
ibv_wr_opcode_str(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE with immediate",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND with immediate",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare-and-swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local invalidate",
		[IBV_WR_BIND_MW] = "window bind",
		[IBV_WR_SEND_WITH_INV] = "SEND with invalidate",
		[UROCE_WR_FLUSH] = "FLUSH",
		[IBV_WR_ATOMIC_WRITE] = "atomic write",
	};

	return NAME_OF(names, opcode);
}

const char *
ibv_node_type_str(enum ibv_node_type node_type)
{
	return node_type == IBV_NODE_CA ? "channel adapter" : "unknown";
}

const char *
ibv_port_state_str(enum ibv_port_state port_state)
{
	static const char *const names[] = {[IBV_PORT_DOWN] = "down",
					    [IBV_PORT_INIT] = "init",
					    [IBV_PORT_ARMED] = "armed",
					    [IBV_PORT_ACTIVE] = "active"};

	return NAME_OF(names, port_state);
}

const char *
ibv_event_type_str(enum ibv_event_type event)
{
	static const char *const names[] = {
		[IBV_EVENT_CQ_ERR] = "the CQ overran",
		[IBV_EVENT_QP_FATAL] = "the QP failed",
		[IBV_EVENT_QP_REQ_ERR] = "the QP got an invalid request",
		[IBV_EVENT_QP_ACCESS_ERR] = "the QP refused an access",
		[IBV_EVENT_COMM_EST] = "the QP got its first packet",
		[IBV_EVENT_SQ_DRAINED] = "the send queue has drained",
		[IBV_EVENT_DEVICE_FATAL] = "the daemon has gone",
		[IBV_EVENT_PORT_ACTIVE] = "the port is active",
		[IBV_EVENT_PORT_ERR] = "the port is down",
		[IBV_EVENT_LID_CHANGE] = "the port's LID has changed",
		[IBV_EVENT_PKEY_CHANGE] = "the P_Key table has changed",
		[IBV_EVENT_SM_CHANGE] = "the subnet manager has changed",
		[IBV_EVENT_GID_CHANGE] = "the GID table has changed",
		[IBV_EVENT_SRQ_LIMIT_REACHED] = "the SRQ is below its limit",
		[IBV_EVENT_QP_LAST_WQE_REACHED] = "the QP has completed its last receive",
	};

	return NAME_OF(names, event);
}

/* `mult` counts lanes of 2.5 Gb/s, for the rates that are a whole number of those. */
static const struct {
	int mbps, mult;
} rates[] = {
	[IBV_RATE_2_5_GBPS] = {2500, 1},       [IBV_RATE_5_GBPS] = {5000, 2},
	[IBV_RATE_10_GBPS] = {10000, 4},       [IBV_RATE_20_GBPS] = {20000, 8},
	[IBV_RATE_30_GBPS] = {30000, 12},      [IBV_RATE_40_GBPS] = {40000, 16},
	[IBV_RATE_60_GBPS] = {60000, 24},      [IBV_RATE_80_GBPS] = {80000, 32},
	[IBV_RATE_120_GBPS] = {120000, 48},    [IBV_RATE_14_GBPS] = {14062, 0},
	[IBV_RATE_56_GBPS] = {56250, 0},       [IBV_RATE_112_GBPS] = {112500, 0},
	[IBV_RATE_168_GBPS] = {168750, 0},     [IBV_RATE_25_GBPS] = {25781, 0},
	[IBV_RATE_100_GBPS] = {103125, 0},     [IBV_RATE_200_GBPS] = {206250, 0},
	[IBV_RATE_300_GBPS] = {309375, 0},     [IBV_RATE_28_GBPS] = {28125, 11},
	[IBV_RATE_50_GBPS] = {53125, 20},      [IBV_RATE_400_GBPS] = {425000, 160},
	[IBV_RATE_600_GBPS] = {637500, 240},   [IBV_RATE_800_GBPS] = {850000, 320},
	[IBV_RATE_1200_GBPS] = {1275000, 480},
};

int
ibv_rate_to_mbps(enum ibv_rate rate)
{
	return (unsigned int)rate < UROCE_DIM(rates) && rates[rate].mbps != 0 ? rates[rate].mbps
									      : -1;
}

int
ibv_rate_to_mult(enum ibv_rate rate)
{
	return (unsigned int)rate < UROCE_DIM(rates) && rates[rate].mult != 0 ? rates[rate].mult
									      : -1;
}

static enum ibv_rate
find_rate(int (*measure)(enum ibv_rate), int value)
{
	for (enum ibv_rate rate = 0; value > 0 && rate < UROCE_DIM(rates); rate++)
		if (measure(rate) == value)
			return rate;
	return IBV_RATE_MAX;
}

enum ibv_rate
mbps_to_ibv_rate(int mbps)
{
	return find_rate(ibv_rate_to_mbps, mbps);
}

enum ibv_rate
mult_to_ibv_rate(int mult)
{
	return find_rate(ibv_rate_to_mult, mult);
}
