/* SPDX-License-Identifier: BSD-3-Clause */

/* The files of an RDMA device, in the forms of Linux's drivers/infiniband/core/sysfs.c. */
#include "daemon/sysfs.h"
#include "device/context.h"
#include "mad/management.h"
#include "verbs/context.h"

#define PORT "/ports/1"
#define USER_VERBS_ABI 6
#define USER_MAD_ABI 5

struct text {
	char text[256];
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

/* What stands for the adapter on its bus. The others are inside the first, as VFs may be. */
static struct text
parent_of(uint32_t number)
{
	return number == 0 ? text(UROCE_SYSFS_DEVICE)
			   : text(UROCE_SYSFS_DEVICE "/uroce.%u", number);
}

static struct text
directory_of(uint32_t number)
{
	return text("%s/infiniband/" UROCE_DEVICE_PREFIX "%u", parent_of(number).text, number);
}

/* A path in the directory of the device with that number. */
#define IN(number, format, ...) TEXT("%s" format, directory_of(number).text, ##__VA_ARGS__)

/* Links a directory to its parent device, and links to it from its class. */
static void
link_in(struct uroce_sysfs *sysfs, uint32_t number, const char *directory, const char *class)
{
	uroce_sysfs_link(sysfs, TEXT("%s/device", directory),
			 TEXT("../../../%s", basename(parent_of(number).text)));
	uroce_sysfs_link(sysfs, TEXT("%s/%s", class, basename(directory)),
			 TEXT("../..%s", directory + strlen("/sys")));
}

static void
write_verbs_node(struct uroce_sysfs *sysfs, uint32_t number, uint32_t index)
{
	const struct text node =
		text("%s/infiniband_verbs/uverbs%u", parent_of(number).text, index);

	uroce_sysfs_write(sysfs, UROCE_SYSFS_VERBS "/abi_version", "%d\n", USER_VERBS_ABI);
	uroce_sysfs_write(sysfs, TEXT("%s/ibdev", node.text), UROCE_DEVICE_PREFIX "%u\n", number);
	uroce_sysfs_write(sysfs, TEXT("%s/abi_version", node.text), "1\n");
	/* The numbers are those of /dev/null, which the nodes lead to. */
	uroce_sysfs_write(sysfs, TEXT("%s/dev", node.text), "1:3\n");
	link_in(sysfs, number, node.text, UROCE_SYSFS_VERBS);
	uroce_sysfs_link(sysfs, TEXT(UROCE_DEV_NODES "/uverbs%u", index), "/dev/null");
	uroce_sysfs_link(sysfs, UROCE_DEV_NODES "/rdma_cm", "/dev/null");
}

/* These replace some of the files that an Ethernet port has. */
static void
write_infiniband_device(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device)
{
	uint32_t number = device->conf->number,
		 index = device->tenant->daemon->first_uverbs + number;
	char description[UROCE_ATTRIBUTE_LEN];

	uroce_describe_node(description, false, device->tenant->index, number);
	uroce_sysfs_write(sysfs, IN(number, "/node_desc"), "%s\n", description);
	uroce_sysfs_write(sysfs, IN(number, PORT "/link_layer"), "InfiniBand\n");
	uroce_sysfs_write(sysfs, UROCE_SYSFS_MAD "/abi_version", "%d\n", USER_MAD_ABI);
	for (const char *const *kind = (const char *[]){"umad", "issm", NULL}; *kind != NULL;
	     kind++) {
		uroce_sysfs_write(sysfs, TEXT(UROCE_SYSFS_MAD "/%s%u/ibdev", *kind, index),
				  UROCE_DEVICE_PREFIX "%u\n", number);
		uroce_sysfs_write(sysfs, TEXT(UROCE_SYSFS_MAD "/%s%u/port", *kind, index), "1\n");
	}
}

void
uroce_sysfs_write_device(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device)
{
	static const char *const constant[][2] = {
		{"/node_desc", "uroce, an RDMA NIC in software"},
		{"/fw_ver", UROCE_VERSION},
		{"/hca_type", "uroce"},
		{"/hw_rev", "0x0"},
		{"/board_id", "uroce"},
		{PORT "/link_layer", "Ethernet"},
		{PORT "/rate", "100 Gb/sec (4X EDR)"},
		{PORT "/lid", "0x0"},
		{PORT "/lid_mask_count", "0"},
		{PORT "/sm_lid", "0x0"},
		{PORT "/sm_sl", "0"},
		{PORT "/pkeys/0", "0xffff"},
	};
	uint64_t guid = uroce_device_guid(device->conf);
	uint32_t number = device->conf->number;

	uroce_sysfs_write(sysfs, TEXT("%s/modalias", parent_of(number).text), "platform:uroce\n");
	uroce_sysfs_write(sysfs, TEXT("%s/numa_node", parent_of(number).text), "-1\n");
	for (size_t i = 0; i < UROCE_DIM(constant); i++)
		uroce_sysfs_write(sysfs, IN(number, "%s", constant[i][0]), "%s\n", constant[i][1]);
	uroce_sysfs_write(sysfs, IN(number, "/node_type"), "%s\n",
			  device->tenant->daemon->conf->network == UROCE_NETWORK_IWARP ? "4: RNIC"
										       : "1: CA");
	uroce_sysfs_write(sysfs, IN(number, PORT "/cap_mask"), "0x%08x\n", IBV_PORT_IP_BASED_GIDS);
	uroce_sysfs_write(sysfs, IN(number, "/node_guid"), "%s\n", in_fours(&guid).text);
	uroce_sysfs_write(sysfs, IN(number, "/sys_image_guid"), "%s\n", in_fours(&guid).text);
	link_in(sysfs, number, directory_of(number).text, UROCE_SYSFS_CLASS);
	write_verbs_node(sysfs, number, device->tenant->daemon->first_uverbs + number);
	if (device->port->subnet != NULL)
		write_infiniband_device(sysfs, device);
}

/* Programs need some interface, so an address that the kernel does not know is shown as lo's. */
static struct text
interface_of(const struct uroce_tenant_device *device, const struct uroce_address *address)
{
	uint32_t index = address->interface != 0 ? address->interface : device->conf->interface;
	struct text name;

	return if_indextoname(index, name.text) != NULL ? name : text("lo");
}

/* Linux fails the reading of an empty entry's attributes. Here they are absent. */
static void
write_gid(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device, uint32_t index)
{
	uint32_t number = device->conf->number;
	const struct uroce_address *address = &sysfs->devices[number].shown.addresses[index];
	const struct text attrs = text("%s" PORT "/gid_attrs", directory_of(number).text);
	const struct text type = text("%s/types/%u", attrs.text, index),
			  interface = text("%s/ndevs/%u", attrs.text, index);

	uroce_sysfs_write(sysfs, IN(number, PORT "/gids/%u", index), "%s:%s\n",
			  in_fours(&address->gid.global.subnet_prefix).text,
			  in_fours(&address->gid.global.interface_id).text);
	if (uroce_address_is_empty(address)) {
		uroce_sysfs_remove(sysfs, type.text);
		uroce_sysfs_remove(sysfs, interface.text);
		return;
	}
	uroce_sysfs_write(sysfs, type.text, "%s\n",
			  address->framing == UROCE_FRAMING_GRH ? "IB/RoCE v1" : "RoCE v2");
	if (device->port->subnet == NULL)
		uroce_sysfs_write(sysfs, interface.text, "%s\n",
				  interface_of(device, address).text);
}

static void
write_infiniband_port(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device)
{
	static const char *const states[] = {[IBV_PORT_DOWN] = "DOWN", "INIT", "ARMED", "ACTIVE"};
	static const char *const phys_states[] = {
		[UROCE_PHYS_POLLING] = "Polling", "Disabled", [UROCE_PHYS_LINK_UP] = "LinkUp"};
	uint32_t number = device->conf->number;
	const struct uroce_ib_port *port = &sysfs->devices[number].shown.ib;

	uroce_sysfs_write(sysfs, IN(number, PORT "/state"), "%u: %s\n", port->state,
			  states[port->state]);
	uroce_sysfs_write(sysfs, IN(number, PORT "/phys_state"), "%u: %s\n", port->phys_state,
			  phys_states[port->phys_state]);
	uroce_sysfs_write(sysfs, IN(number, PORT "/cap_mask"), "0x%08x\n", port->capabilities);
	uroce_sysfs_write(sysfs, IN(number, PORT "/lid"), "0x%x\n", port->lid);
	uroce_sysfs_write(sysfs, IN(number, PORT "/lid_mask_count"), "%u\n", port->lmc);
	uroce_sysfs_write(sysfs, IN(number, PORT "/sm_lid"), "0x%x\n", port->sm_lid);
	uroce_sysfs_write(sysfs, IN(number, PORT "/sm_sl"), "%u\n", port->sm_sl);
	for (unsigned int i = 0; i < UROCE_PKEYS; i++)
		uroce_sysfs_write(sysfs, IN(number, PORT "/pkeys/%u", i), "0x%04x\n",
				  port->pkeys[i]);
	write_gid(sysfs, device, 0);
}

void
uroce_sysfs_write_port(struct uroce_sysfs *sysfs, const struct uroce_tenant_device *device)
{
	uint32_t number = device->conf->number;
	const struct uroce_sysfs_state *shown = &sysfs->devices[number].shown;
	const struct text interface = interface_of(
		device, device->port->engine->port->netdev != NULL ? &UROCE_EMPTY_ADDRESS
								   : &shown->addresses[0]);

	if (device->port->subnet != NULL) {
		write_infiniband_port(sysfs, device);
		return;
	}
	uroce_sysfs_write(sysfs, IN(number, PORT "/state"), "%s\n",
			  shown->link_up ? "4: ACTIVE" : "1: DOWN");
	uroce_sysfs_write(sysfs, IN(number, PORT "/phys_state"), "%s\n",
			  shown->link_up ? "5: LinkUp" : "3: Disabled");
	for (uint32_t i = 0; i < UROCE_MAX_GIDS; i++)
		write_gid(sysfs, device, i);
	uroce_sysfs_link(sysfs, TEXT("%s/net/%s", parent_of(number).text, interface.text),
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
		uroce_sysfs_write(sysfs, IN(now->number, PORT "/counters/%s", counters[i].name),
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
		uroce_sysfs_write(sysfs,
				  IN(now->number, PORT "/hw_counters/%s", list->names[i].name),
				  "%" PRIu64 "\n", value);
		has_changed = true;
	}
	if (has_changed)
		write_port_counters(sysfs, now);
}
