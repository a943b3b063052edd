/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The symbols of libibverbs that never see an object of ours. Programs and vendors' libraries bind
 * every name when they are loaded, so each must exist. These are used only if the system's own
 * library is missing or is of another release. None looks at its arguments, so they have none.
 */
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#define DEFINE(type, name, result) \
	type name(void); \
	type name(void) \
	{ \
		return (type)(result); \
	}
#define FAILS(name) DEFINE(int, name, errno = EOPNOTSUPP)
#define FAILS_NULL(name) DEFINE(void *, name, (errno = EOPNOTSUPP, NULL))
#define FAILS_NEGATIVE(name) DEFINE(int, name, (errno = EOPNOTSUPP, -1))
#define DOES_NOTHING(name) DEFINE(int, name, 0)
#define COMMAND(name) FAILS(ibv_cmd_##name)
/* A vendor's library calls the one with its release's number, as it is loaded. */
#define REGISTER(release) DOES_NOTHING(verbs_register_driver_##release)
#define REGISTER_TEN(tens) \
	REGISTER(tens##0) \
	REGISTER(tens##1) \
	REGISTER(tens##2) \
	REGISTER(tens##3) \
	REGISTER(tens##4) \
	REGISTER(tens##5) REGISTER(tens##6) REGISTER(tens##7) REGISTER(tens##8) REGISTER(tens##9)

/* NOLINTBEGIN(bugprone-reserved-identifier) */
/* clang-format off */
DEFINE(const char *, ibv_get_sysfs_path, "/sys")
FAILS_NEGATIVE(ibv_read_sysfs_file) FAILS_NEGATIVE(ibv_read_ibdev_sysfs_file)
DOES_NOTHING(ibv_dofork_range) DOES_NOTHING(ibv_dontfork_range)
DOES_NOTHING(ibv_copy_path_rec_from_kern) DOES_NOTHING(ibv_copy_path_rec_to_kern)
DOES_NOTHING(ibv_copy_qp_attr_from_kern) DOES_NOTHING(ibv_copy_ah_attr_from_kern)

/* For kinds of object that only an RNIC can make. */
FAILS(ibv_dealloc_dmah) DOES_NOTHING(ibv_free_buf) FAILS_NULL(ibv_reg_buf_mr)
FAILS_NEGATIVE(ibv_export_buf_dmabuf_fd) FAILS(ibv_destroy_comp_cntr) FAILS(ibv_inc_comp_cntr)
FAILS(ibv_inc_err_comp_cntr) FAILS(ibv_read_comp_cntr) FAILS(ibv_read_err_comp_cntr)
FAILS(ibv_set_comp_cntr) FAILS(ibv_set_err_comp_cntr)

/* For providers that talk to a kernel driver. */
bool verbs_allow_disassociate_destroy;
REGISTER_TEN(2) REGISTER_TEN(3) REGISTER_TEN(4) REGISTER_TEN(5) REGISTER_TEN(6) REGISTER_TEN(7)
REGISTER_TEN(8) REGISTER_TEN(9) REGISTER_TEN(10) REGISTER_TEN(11) REGISTER_TEN(12)
DOES_NOTHING(__verbs_log) DOES_NOTHING(verbs_uninit_context) DOES_NOTHING(verbs_set_ops)
DOES_NOTHING(verbs_init_cq) DOES_NOTHING(__ioctl_final_num_attrs)
FAILS_NULL(_verbs_init_and_alloc_context) FAILS_NULL(verbs_open_device) FAILS(execute_ioctl)
FAILS_NULL(ibv_dmabuf_heap_alloc) FAILS_NULL(ibv_dmabuf_heap_cc_shared_init)
DOES_NOTHING(ibv_dmabuf_heap_destroy) DOES_NOTHING(ibv_dmabuf_heap_free)
COMMAND(advise_mr) COMMAND(alloc_dm) COMMAND(alloc_dmah) COMMAND(alloc_mw) COMMAND(alloc_pd)
COMMAND(attach_mcast) COMMAND(close_xrcd) COMMAND(create_ah) COMMAND(create_comp_cntr)
COMMAND(create_counters) COMMAND(create_cq) COMMAND(create_cq_ex) COMMAND(create_cq_ex2)
COMMAND(create_flow) COMMAND(create_flow_action_esp) COMMAND(create_qp) COMMAND(create_qp_ex)
COMMAND(create_qp_ex2) COMMAND(create_rwq_ind_table) COMMAND(create_srq) COMMAND(create_srq_ex)
COMMAND(create_wq) COMMAND(dealloc_mw) COMMAND(dealloc_pd) COMMAND(dereg_mr) COMMAND(destroy_ah)
COMMAND(destroy_comp_cntr) COMMAND(destroy_counters) COMMAND(destroy_cq) COMMAND(destroy_flow)
COMMAND(destroy_flow_action) COMMAND(destroy_qp) COMMAND(destroy_rwq_ind_table) COMMAND(destroy_srq)
COMMAND(destroy_wq) COMMAND(detach_mcast) COMMAND(export_dmabuf_fd) COMMAND(free_dm)
COMMAND(free_dmah) COMMAND(get_context) COMMAND(inc_comp_cntr) COMMAND(inc_err_comp_cntr)
COMMAND(modify_cq) COMMAND(modify_flow_action_esp) COMMAND(modify_qp) COMMAND(modify_qp_ex)
COMMAND(modify_srq) COMMAND(modify_wq) COMMAND(open_qp) COMMAND(open_xrcd) COMMAND(poll_cq)
COMMAND(post_recv) COMMAND(post_send) COMMAND(post_srq_recv) COMMAND(qp_attach_comp_cntr)
COMMAND(query_comp_cntr_caps) COMMAND(query_context) COMMAND(query_device_any) COMMAND(query_mr)
COMMAND(query_port) COMMAND(query_port_speed) COMMAND(query_qp) COMMAND(query_srq)
COMMAND(read_comp_cntr) COMMAND(read_counters) COMMAND(read_err_comp_cntr) COMMAND(reg_dm_mr)
COMMAND(reg_dmabuf_mr) COMMAND(reg_mr) COMMAND(reg_mr_ex) COMMAND(req_notify_cq) COMMAND(rereg_mr)
COMMAND(resize_cq) COMMAND(set_comp_cntr) COMMAND(set_err_comp_cntr)
	/* clang-format on */
	/* NOLINTEND(bugprone-reserved-identifier) */
