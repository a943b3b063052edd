/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Symbols that do nothing, or fail. Programs and vendors' libraries bind every name when they are
 * loaded, so each must exist. None looks at its arguments, so they are declared with none.
 */
#include <errno.h>
#include <stdbool.h>

#include "base/error.h"

/* As in verbs/log.h, which would bring the real prototypes of the names below. */
void uroce_debug_failure(const char *call);

#define DEFINE(type, name, result) \
	type name(void); \
	type name(void) \
	{ \
		return (type)(result); \
	}
#define REFUSE(name) \
	(uroce_set_error(EOPNOTSUPP, "it is not supported"), uroce_debug_failure(#name))
#define FAILS(name) DEFINE(int, name, (REFUSE(name), EOPNOTSUPP))
#define FAILS_NULL(name) DEFINE(void *, name, (REFUSE(name), NULL))
#define FAILS_NEGATIVE(name) DEFINE(int, name, (REFUSE(name), -1))
#define DOES_NOTHING(name) DEFINE(int, name, 0)
#define COMMAND(name) FAILS(ibv_cmd_##name)

/* NOLINTBEGIN(bugprone-reserved-identifier) */
/* clang-format off */
FAILS_NULL(ibv_import_device) FAILS_NULL(ibv_import_pd) FAILS_NULL(ibv_import_mr)
FAILS_NULL(ibv_import_dm) FAILS_NULL(ibv_reg_dmabuf_mr)
FAILS(ibv_query_ece) FAILS(ibv_set_ece) FAILS(ibv_resolve_eth_l2_from_gid)
FAILS_NEGATIVE(ibv_read_sysfs_file) FAILS_NEGATIVE(ibv_read_ibdev_sysfs_file)
DOES_NOTHING(ibv_unimport_pd) DOES_NOTHING(ibv_unimport_mr) DOES_NOTHING(ibv_unimport_dm)
DOES_NOTHING(ibv_dofork_range) DOES_NOTHING(ibv_dontfork_range)
DEFINE(const char *, ibv_get_sysfs_path, "/sys")

/* The rest are for providers that talk to a kernel driver. */
bool verbs_allow_disassociate_destroy;
DOES_NOTHING(verbs_register_driver_34) DOES_NOTHING(__verbs_log) DOES_NOTHING(verbs_uninit_context)
DOES_NOTHING(verbs_set_ops) DOES_NOTHING(verbs_init_cq) DOES_NOTHING(__ioctl_final_num_attrs)
DOES_NOTHING(ibv_copy_path_rec_from_kern) DOES_NOTHING(ibv_copy_path_rec_to_kern)
DOES_NOTHING(ibv_copy_qp_attr_from_kern) DOES_NOTHING(ibv_copy_ah_attr_from_kern)
FAILS_NULL(_verbs_init_and_alloc_context) FAILS_NULL(verbs_open_device) FAILS(execute_ioctl)
COMMAND(advise_mr) COMMAND(alloc_dm) COMMAND(alloc_mw) COMMAND(alloc_pd) COMMAND(attach_mcast)
COMMAND(close_xrcd) COMMAND(create_ah) COMMAND(create_counters) COMMAND(create_cq)
COMMAND(create_cq_ex) COMMAND(create_flow) COMMAND(create_flow_action_esp) COMMAND(create_qp)
COMMAND(create_qp_ex) COMMAND(create_qp_ex2) COMMAND(create_rwq_ind_table) COMMAND(create_srq)
COMMAND(create_srq_ex) COMMAND(create_wq) COMMAND(dealloc_mw) COMMAND(dealloc_pd) COMMAND(dereg_mr)
COMMAND(destroy_ah) COMMAND(destroy_counters) COMMAND(destroy_cq) COMMAND(destroy_flow)
COMMAND(destroy_flow_action) COMMAND(destroy_qp) COMMAND(destroy_rwq_ind_table) COMMAND(destroy_srq)
COMMAND(destroy_wq) COMMAND(detach_mcast) COMMAND(free_dm) COMMAND(get_context) COMMAND(modify_cq)
COMMAND(modify_flow_action_esp) COMMAND(modify_qp) COMMAND(modify_qp_ex) COMMAND(modify_srq)
COMMAND(modify_wq) COMMAND(open_qp) COMMAND(open_xrcd) COMMAND(poll_cq) COMMAND(post_recv)
COMMAND(post_send) COMMAND(post_srq_recv) COMMAND(query_context) COMMAND(query_device_any)
COMMAND(query_mr) COMMAND(query_port) COMMAND(query_qp) COMMAND(query_srq) COMMAND(read_counters)
COMMAND(reg_dm_mr) COMMAND(reg_dmabuf_mr) COMMAND(reg_mr) COMMAND(req_notify_cq) COMMAND(rereg_mr)
COMMAND(resize_cq) COMMAND(create_cq_ex2)
	/* clang-format on */
	/* NOLINTEND(bugprone-reserved-identifier) */
