/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating a device's lanes, and choosing the lane that receives a frame. */
#include "device/context.h"
#include "device/gsi.h"
#include "wire/parse.h"

static void
init_classes(struct uroce_device *device, struct uroce_core_lane *lane)
{
	lane->qos.conf = device->conf.qos;
	lane->qos.conf.default_sl = device->conf.priority;
	lane->has_qos = device->conf.qos.has_classes;
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
		device->class_limits[tc].mbps = device->conf.qos.classes[tc].mbps;
		lane->qos.classes[tc].limit = &device->class_limits[tc];
	}
}

struct uroce_device *
uroce_device_create(const struct uroce_device_conf *conf)
{
	size_t size = sizeof(struct uroce_device) + conf->lanes * sizeof(struct uroce_lane);
	struct uroce_device *device;

	if (conf->lanes < 1 || conf->lanes > UROCE_MAX_LANES)
		return uroce_fail_null(EINVAL, "a device runs on 1 to %d lcores, not %u",
				       UROCE_MAX_LANES, conf->lanes);
	device = aligned_alloc(alignof(struct uroce_device), size);
	if (device == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a device");
	memset(device, 0, size);
	device->conf = *conf;
	for (uint32_t i = 0; i < conf->lanes; i++) {
		struct uroce_lane *lane = &device->lanes[i];

		lane->device = device;
		lane->index = i;
		lane->qp_ops = &uroce_ib_qp_ops;
		uroce_lane_set_addresses(lane, conf->addresses, conf->address_count);
		STAILQ_INIT(&lane->postponed);
		lane->lane_bits = __builtin_ctz(uroce_round_up_pow2(conf->lanes));
		lane->qps.last_id = conf->random(conf->arg);
		if (uroce_transport_init(&lane->transport, conf->mtu, &conf->tuning,
					 conf->restart_resumed_reads) != 0) {
			uroce_device_destroy(device);
			errno = ENOMEM;
			return NULL;
		}
		init_classes(device, &lane->core);
	}
	return device;
}

void
uroce_device_destroy(struct uroce_device *device)
{
	for (uint32_t i = 0; i < device->conf.lanes; i++) {
		uroce_table_free(&device->lanes[i].qps);
		uroce_transport_fini(&device->lanes[i].transport);
		uroce_lane_drop_postponed(&device->lanes[i]);
		uroce_gsi_destroy((struct uroce_gsi *)device->lanes[i].cm);
	}
	free(device);
}

uint32_t
uroce_device_steer(const struct uroce_device *device, const struct uroce_frame *frame)
{
	struct uroce_packet pkt;
	uint32_t lane;

	if (uroce_parse(frame->data, frame->len, &pkt) != UROCE_PARSE_OK)
		return UROCE_STEER_ANY;
	if (pkt.hdr.dest_qpn == UROCE_MULTICAST_QPN)
		return UROCE_STEER_ALL;
	if (pkt.hdr.dest_qpn == UROCE_GSI_QPN)
		return 0;
	lane = pkt.hdr.dest_qpn & (uroce_round_up_pow2(device->conf.lanes) - 1);
	return lane < device->conf.lanes ? lane : UROCE_STEER_ANY;
}
