/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Kinds of fault that users have reported of other software RDMA stacks. Those of lengths and
 * padding are in test_transfer.c and dts/test_wire.py, and those of ports in test_engine.c.
 */
#include <malloc.h>
#include <stdio.h>

#include "talk.h"
#include "verbs/objects.h"

TestSuite(field_reports, .timeout = 120);

Test(field_reports, an_empty_read_has_no_key_so_that_soft_roce_answers_its_duplicate)
{
	talk_start();
	post("READ len=0");
	expect("READ_REQUEST dma=0");
	cr_assert_eq(uroce_get32(talk.sent.data + talk.sent.len - UROCE_ICRC_LEN - 8), 0);
	talk_close();
}

Test(field_reports, the_bytes_of_a_write_never_change)
{
	/* Made with scapy. */
	const char *wanted =
		"020000000000020000000001080045000044000040004011b6a5c0000201c0000202fa4f12b70030"
		"00000a70ffff000000c4800000000000000000008000000000770000000500010203040000009948"
		"0b06";
	char found[2 * 128 + 1] = "";

	talk_open(.tuning = "cc=none");
	talk.attr.ah_attr.grh.flow_label = 0x5ba59;
	talk_advance(IBV_QPS_RTS);
	post("WRITE len=5");
	expect("WRITE_ONLY");
	for (uint32_t i = 0; i < UROCE_MIN(talk.sent.len, 128); i++)
		sprintf(found + 2 * i, "%02x", talk.sent.data[i]);
	cr_assert_str_eq(found, wanted);
	talk_close();
}

Test(field_reports, a_path_mtu_above_the_ports_is_refused_and_not_left_to_time_out)
{
	struct ibv_port_attr port;

	talk_open(.port_mtu = 1024);
	cr_assert(uroce_query_port(talk.context, 1, &port) == 0 && port.active_mtu == IBV_MTU_1024);
	talk_advance(IBV_QPS_INIT);
	talk.attr.qp_state = IBV_QPS_RTR;
	talk.attr.path_mtu = IBV_MTU_4096;
	refused(EINVAL, "path MTU 4096 is above the port's 1024",
		uroce_modify_qp(talk.qp, &talk.attr, talk_mask(IBV_QPS_RTR)));
	talk_close();
}

Test(field_reports, an_unusable_gid_is_named)
{
	talk_open(.addresses = "192.0.2.1 fe80::1");
	struct ibv_ah_attr attr = talk.attr.ah_attr;

	attr.grh.sgid_index = 1;
	refused_null(ENETUNREACH, "192.0.2.2 cannot be reached from GID 1, fe80::1",
		     uroce_create_ah(talk.pd, &attr));
	attr.grh.sgid_index = 2;
	refused_null(EINVAL, "GID index 2 is empty", uroce_create_ah(talk.pd, &attr));
	refused_null(EINVAL, "is_global",
		     uroce_create_ah(talk.pd, &(struct ibv_ah_attr){.dlid = 1, .port_num = 1}));
	refused_null(
		EINVAL, "GID is zero",
		uroce_create_ah(talk.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1}));
	talk_close();
}

Test(field_reports, gid_zero_works_in_every_framing_and_on_a_vlan)
{
	static const char *const ends[][2] = {
		{"fe80::1", "fe80::2"},
		{"192.0.2.1,vlan=7", "192.0.2.2,vlan=7"},
		{"192.0.2.1,v1", "192.0.2.2,v1"},
	};

	for (size_t i = 0; i < UROCE_DIM(ends); i++) {
		talk_start(.addresses = ends[i][0], .peer = ends[i][1]);
		post("SEND len=0; RECV");
		inject("ACK psn=0; SEND_ONLY psn=0 len=0 ack");
		expect("SEND_ONLY; ACK");
		completes("1 SUCCESS SEND; 2 SUCCESS RECV len=0");
		talk_close();
	}
}

static const void *
connect_and_destroy(void)
{
	struct ibv_qp_init_attr attr = {.send_cq = talk.cq,
					.recv_cq = talk.cq,
					.qp_type = IBV_QPT_RC,
					.cap = {64, 64, 1, 1, 256}};
	const void *ring;

	talk.qp = uroce_create_qp(talk.pd, &attr);
	ring = uroce_user_qp(talk.qp)->sq.shared;
	talk_advance(IBV_QPS_RTS);
	post("WRITE len=256 inline");
	talk_skip();
	cr_assert_eq(uroce_destroy_qp(talk.qp), 0);
	return ring;
}

Test(field_reports, connections_come_and_go_without_growth)
{
	talk_open();
	const void *ring = connect_and_destroy();
	size_t before = mallinfo2().uordblks;

	for (int i = 0; i < 20000; i++)
		cr_assert_eq(connect_and_destroy(), ring);
	/* The allocator's own caches account for a little; a leak of one byte each would be 16. */
	cr_assert_lt(mallinfo2().uordblks, before + 20000);
	/* None of their timers is left to fire. */
	wait_us(1000000);
	talk_close();
}
