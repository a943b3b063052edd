/* SPDX-License-Identifier: BSD-3-Clause */

/* The exported verbs that only an RNIC has. */
#include <sys/stat.h>

#include "later.h"
#include "rnic.h"
#include "verbs/log.h"

static int
refuse(const char *call)
{
	uroce_set_error(EOPNOTSUPP, "it is not supported");
	uroce_debug_failure(call);
	return EOPNOTSUPP;
}

#define FAILS(type, name, result, parameters, arguments) \
	type name parameters \
	{ \
		RNIC_FORWARD(name, arguments); \
		refuse(__func__); \
		return result; \
	}
#define DOES_NOTHING(name, parameters, arguments) \
	void name parameters \
	{ \
		RNIC_FORWARD_VOID(name, arguments); \
	}

/* clang-format off */
FAILS(struct ibv_pd *, ibv_import_pd, NULL, (struct ibv_context *context, uint32_t pd_handle),
      (context, pd_handle))
FAILS(struct ibv_mr *, ibv_import_mr, NULL, (struct ibv_pd *pd, uint32_t mr_handle),
      (pd, mr_handle))
FAILS(struct ibv_dm *, ibv_import_dm, NULL, (struct ibv_context *context, uint32_t dm_handle),
      (context, dm_handle))
DOES_NOTHING(ibv_unimport_pd, (struct ibv_pd *pd), (pd))
DOES_NOTHING(ibv_unimport_mr, (struct ibv_mr *mr), (mr))
DOES_NOTHING(ibv_unimport_dm, (struct ibv_dm *dm), (dm))
FAILS(struct ibv_mr *, ibv_reg_dmabuf_mr, NULL,
      (struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access),
      (pd, offset, length, iova, fd, access))
FAILS(int, ibv_resolve_eth_l2_from_gid, EOPNOTSUPP,
      (struct ibv_context *context, struct ibv_ah_attr *attr, uint8_t eth_mac[ETHERNET_LL_SIZE],
       uint16_t *vid),
      (context, attr, eth_mac, vid))
FAILS(struct ibv_dmah *, ibv_alloc_dmah, NULL,
      (struct ibv_context *context, struct ibv_dmah_init_attr *attr), (context, attr))
FAILS(int, ibv_dm_export_dmabuf_fd, -1, (struct ibv_dm *dm), (dm))
FAILS(void *, ibv_alloc_buf, NULL, (struct ibv_pd *pd, size_t size, struct ibv_buf **buf),
      (pd, size, buf))
FAILS(int, _ibv_query_comp_cntr_caps, EOPNOTSUPP,
      (struct ibv_context *context, struct ibv_comp_cntr_caps *caps, size_t size),
      (context, caps, size))
FAILS(struct ibv_comp_cntr *, ibv_create_comp_cntr, NULL,
      (struct ibv_context *context, struct ibv_comp_cntr_init_attr *cc_attr), (context, cc_attr))
FAILS(int, ibv_qp_attach_comp_cntr, EOPNOTSUPP,
      (struct ibv_qp *qp, struct ibv_comp_cntr *comp_cntr,
       struct ibv_qp_attach_comp_cntr_attr *attr),
      (qp, comp_cntr, attr))
/* clang-format on */

/* An RNIC's descriptor is a device node, and ours is a socket. */
struct ibv_context *
ibv_import_device(int cmd_fd)
{
	struct stat status;

	if (fstat(cmd_fd, &status) == 0 && S_ISCHR(status.st_mode) && rnic_load())
		return RNIC(ibv_import_device)(cmd_fd);
	refuse(__func__);
	return NULL;
}
