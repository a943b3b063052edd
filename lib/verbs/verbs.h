/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The verbs that uroce.h does not export. Each uroce_NAME() is ibv_NAME(3), but fails as the calls
 * of uroce.h do: with NULL or a positive errno, and a reason.
 */

#ifndef UROCE_VERBS_VERBS_H
#define UROCE_VERBS_VERBS_H

#include "uroce.h"

/* `size` is that of the caller's structure, which may be older or newer than ours. */
int uroce_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t size);
int uroce_query_port_ex(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
			size_t size);
/* ENODATA for an empty entry. */
int uroce_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		       struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
int uroce_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			  size_t max_entries, uint32_t flags, size_t entry_size, size_t *count);
int uroce_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey);
int uroce_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey, int *index);

struct ibv_cq_ex *uroce_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int uroce_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr);
struct ibv_qp_ex *uroce_qp_to_qp_ex(struct ibv_qp *qp);
int uroce_query_ece(struct ibv_qp *qp, struct ibv_ece *ece);
int uroce_set_ece(struct ibv_qp *qp, struct ibv_ece *ece);

/* This is ibv_open_xrcd(). uroce_open_xrcd() ignores the file. */
struct ibv_xrcd *uroce_open_xrcd_of_file(struct ibv_context *context,
					 struct ibv_xrcd_init_attr *attr);
struct ibv_qp *uroce_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);

struct ibv_td *uroce_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int uroce_dealloc_td(struct ibv_td *td);
struct ibv_pd *uroce_alloc_parent_domain(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *attr);

struct ibv_dm *uroce_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int uroce_free_dm(struct ibv_dm *dm);
struct ibv_mr *uroce_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			       unsigned int access);
int uroce_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		    struct ibv_sge *sges, uint32_t count);

/* As uroce_create_ah(), but fails with EINPROGRESS while the next hop is being resolved. */
struct ibv_ah *uroce_try_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int uroce_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, const struct ibv_wc *wc,
			  const struct ibv_grh *grh, struct ibv_ah_attr *attr);

#endif
