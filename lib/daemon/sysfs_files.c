/* SPDX-License-Identifier: BSD-3-Clause */

/* The files of an RDMA device, in the forms of Linux's drivers/infiniband/core/sysfs.c. */
#include "daemon/sysfs.h"
#include "device/context.h"
#include "verbs/context.h"

#define DEVICE UROCE_SYSFS_DEVICE "/infiniband/" UROCE_DEVICE_NAME
#define PORT DEVICE "/ports/1"
/* How a link in /sys/class names UROCE_SYSFS_DEVICE. */
#define FROM_CLASS "../../devices/platform/uroce"
#define USER_VERBS_ABI 6

struct text {
	char text[128];
};

static uroce_printf(1) struct text text(const char *format, ...)
{
	struct text out;
	va_list args;

	va_start(args, format);
	vsnprintf(out.text, sizeof(out.text), format, args);
	va_end(args);
	return out;
}

#define TEXT(...) text(__VA_ARGS__).text

/* Eight bytes, as a GUID or half of a GID is shown. */
static struct text
in_fours(const void *bytes)
{
	const uint8_t *at = bytes;

	return text("%04x:%04x:%04x:%04x", uroce_get16(at), uroce_get16(at + 2),
		    uroce_get16(at + 4), uroce_get16(at + 6));
}

static void
write_verbs_node(struct uroce_sysfs *sysfs, uint32_t index)
{
	const struct text node = text(UROCE_SYSFS_DEVICE "/infiniband_verbs/uverbs%u", index);

	uroce_sysfs_write(sysfs, UROCE_SYSFS_VERBS "/abi_version", "%d\n", USER_VERBS_ABI);
	uroce_sysfs_write(sysfs, TEXT("%s/ibdev", node.text), UROCE_DEVICE_NAME "\n");
	uroce_sysfs_write(sysfs, TEXT("%s/abi_version", node.text), "1\n");
	/* The numbers are those of /dev/null, which the nodes lead to. */
	uroce_sysfs_write(sysfs, TEXT("%s/dev", node.text), "1:3\n");
	uroce_sysfs_link(sysfs, TEXT("%s/device", node.text), "../../../uroce");
	uroce_sysfs_link(sysfs, TEXT(UROCE_SYSFS_VERBS "/uverbs%u", index),
			 TEXT(FROM_CLASS "/infiniband_verbs/uverbs%u", index));
	uroce_sysfs_link(sysfs, TEXT(UROCE_DEV_NODES "/uverbs%u", index), "/dev/null");
	uroce_sysfs_link(sysfs, UROCE_DEV_NODES "/rdma_cm", "/dev/null");
}

void
uroce_sysfs_write_device(struct uroce_sysfs *sysfs, const struct uroce_daemon *daemon)
{
	static const char *const constant[][2] = {
		{UROCE_SYSFS_DEVICE "/modalias", "platform:uroce"},
		{UROCE_SYSFS_DEVICE "/numa_node", "-1"},
		{DEVICE "/node_type", "1: CA"},
		{DEVICE "/node_desc", "uroce, an RDMA NIC in software"},
		{DEVICE "/fw_ver", UROCE_VERSION},
		{DEVICE "/hca_type", "uroce"},
		{DEVICE "/hw_rev", "0x0"},
		{DEVICE "/board_id", "uroce"},
		{PORT "/link_layer", "Ethernet"},
		{PORT "/rate", "100 Gb/sec (4X EDR)"},
		{PORT "/lid", "0x0"},
		{PORT "/lid_mask_count", "0"},
		{PORT "/sm_lid", "0x0"},
		{PORT "/sm_sl", "0"},
		{PORT "/pkeys/0", "0xffff"},
	};
	uint64_t guid = uroce_device_guid(daemon->engine->device);

	for (size_t i = 0; i < UROCE_DIM(constant); i++)
		uroce_sysfs_write(sysfs, constant[i][0], "%s\n", constant[i][1]);
	uroce_sysfs_write(sysfs, PORT "/cap_mask", "0x%08x\n", IBV_PORT_IP_BASED_GIDS);
	uroce_sysfs_write(sysfs, DEVICE "/node_guid", "%s\n", in_fours(&guid).text);
	uroce_sysfs_write(sysfs, DEVICE "/sys_image_guid", "%s\n", in_fours(&guid).text);
	uroce_sysfs_link(sysfs, DEVICE "/device", "../../../uroce");
	uroce_sysfs_link(sysfs, UROCE_SYSFS_CLASS "/" UROCE_DEVICE_NAME,
			 FROM_CLASS "/infiniband/" UROCE_DEVICE_NAME);
	write_verbs_node(sysfs, daemon->status->uverbs_index);
}

/* Programs need some interface, so an address that the kernel does not know is shown as lo's. */
static struct text
interface_of(const struct uroce_daemon *daemon, const struct uroce_address *address)
{
	uint32_t index =
		address->interface != 0 ? address->interface : daemon->engine->device->conf.interface;
	struct text name;

	return if_indextoname(index, name.text) != NULL ? name : text("lo");
}

/* Linux fails the reading of an empty entry's attributes. Here they are absent. */
static void
write_gid(struct uroce_sysfs *sysfs, const struct uroce_daemon *daemon, uint32_t index)
{
	const struct uroce_address *address = &sysfs->shown.addresses[index];
	const struct text type = text(PORT "/gid_attrs/types/%u", index),
			  interface = text(PORT "/gid_attrs/ndevs/%u", index);

	uroce_sysfs_write(sysfs, TEXT(PORT "/gids/%u", index), "%s:%s\n",
			  in_fours(&address->gid.global.subnet_prefix).text,
			  in_fours(&address->gid.global.interface_id).text);
	if (uroce_address_is_empty(address)) {
		uroce_sysfs_remove(sysfs, type.text);
		uroce_sysfs_remove(sysfs, interface.text);
		return;
	}
	uroce_sysfs_write(sysfs, type.text, "%s\n",
			  address->framing == UROCE_FRAMING_GRH ? "IB/RoCE v1" : "RoCE v2");
	uroce_sysfs_write(sysfs, interface.text, "%s\n", interface_of(daemon, address).text);
}

void
uroce_sysfs_write_port(struct uroce_sysfs *sysfs, const struct uroce_daemon *daemon)
{
	const struct text interface = interface_of(daemon, daemon->engine->port->netdev != NULL
								   ? &UROCE_EMPTY_ADDRESS
								   : &sysfs->shown.addresses[0]);
	bool is_up = sysfs->shown.link_up;

	uroce_sysfs_write(sysfs, PORT "/state", "%s\n", is_up ? "4: ACTIVE" : "1: DOWN");
	uroce_sysfs_write(sysfs, PORT "/phys_state", "%s\n", is_up ? "5: LinkUp" : "3: Disabled");
	for (uint32_t i = 0; i < UROCE_MAX_GIDS; i++)
		write_gid(sysfs, daemon, i);
	uroce_sysfs_link(sysfs, TEXT(UROCE_SYSFS_DEVICE "/net/%s", interface.text),
			 TEXT("/sys/class/net/%s", interface.text));
}

/* The counters of InfiniBand's performance management. Those for data count words of four bytes. */
static void
write_port_counters(struct uroce_sysfs *sysfs, const struct uroce_snapshot *now)
{
	const struct uroce_counters *total = &now->total;
	const struct {
		const char *name;
		uint64_t value;
	} counters[] = {
		{"port_xmit_packets", total->tx_packets},
		{"port_xmit_data", total->tx_bytes / sizeof(uint32_t)},
		{"port_xmit_discards", total->drop_port_stalled + now->port_counters.tx_errors},
		{"port_rcv_packets", total->rx_packets},
		{"port_rcv_data", total->rx_bytes / sizeof(uint32_t)},
		{"port_rcv_errors", total->rx_icrc_encapsulated + now->port_counters.rx_errors},
	};

	for (size_t i = 0; i < UROCE_DIM(counters); i++)
		uroce_sysfs_write(sysfs, TEXT(PORT "/counters/%s", counters[i].name),
				  "%" PRIu64 "\n", counters[i].value);
}

void
uroce_sysfs_write_counters(struct uroce_sysfs *sysfs, const struct uroce_snapshot *now,
			   const struct uroce_snapshot *before)
{
	const struct uroce_counter_list *list = &uroce_lcore_counter_list;
	bool has_changed = before == NULL || memcmp(&now->port_counters, &before->port_counters,
						    sizeof(now->port_counters)) != 0;

	for (size_t i = 0; i < list->count; i++) {
		uint64_t value = uroce_counter_at(&now->total, i);

		if (before != NULL && value == uroce_counter_at(&before->total, i))
			continue;
		uroce_sysfs_write(sysfs, TEXT(PORT "/hw_counters/%s", list->names[i].name),
				  "%" PRIu64 "\n", value);
		has_changed = true;
	}
	if (has_changed)
		write_port_counters(sysfs, now);
}
