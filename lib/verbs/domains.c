/* SPDX-License-Identifier: BSD-3-Clause */

/* Protection domains, thread and parent domains, and XRC domains. */
#include <fcntl.h>
#include <sys/stat.h>

#include "verbs/cancel.h"
#include "verbs/log.h"
#include "verbs/objects.h"
#include "verbs/verbs.h"

#define PARENT_FIELDS \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)

struct ibv_pd *
uroce_alloc_pd(struct ibv_context *context)
{
	struct uroce_command command = {.op = UROCE_CMD_CREATE_PD};
	struct uroce_reply reply;
	struct uroce_user_pd *pd =
		uroce_user_object_create(context, UROCE_KIND_PD, sizeof(*pd), &command, &reply);

	if (pd == NULL)
		return NULL;
	pd->ibv = (struct ibv_pd){context, reply.handle};
	return &pd->ibv;
}

int
uroce_dealloc_pd(struct ibv_pd *pd)
{
	struct uroce_user_pd *own = uroce_user_pd(pd);

	if (own->users != 0)
		return uroce_fail(EBUSY,
				  "the protection domain is still in use (parent domains: %u)",
				  own->users);
	if (own->pd != NULL)
		own->pd->users--;
	if (own->td != NULL)
		own->td->users--;
	return uroce_user_object_destroy(pd->context, &own->base);
}

/* It promises that one thread uses its queues, which would let them go without their locks. */
struct ibv_td *
uroce_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct uroce_user_td *td;

	if (attr->comp_mask != 0)
		return uroce_fail_null(EINVAL, "comp_mask %#x is unknown", attr->comp_mask);
	td = uroce_user_object_create(context, UROCE_KIND_LOCAL, sizeof(*td), NULL, NULL);
	if (td == NULL)
		return NULL;
	td->ibv.context = context;
	return &td->ibv;
}

int
uroce_dealloc_td(struct ibv_td *td)
{
	struct uroce_user_td *own = uroce_user_td(td);

	if (own->users != 0)
		return uroce_fail(EBUSY, "the thread domain is still in use (parent domains: %u)",
				  own->users);
	return uroce_user_object_destroy(td->context, &own->base);
}

/* Its allocators are never called, since the rings are in memory that the engine provides. */
struct ibv_pd *
uroce_alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	struct uroce_user_pd *parent;

	if (attr->pd == NULL || attr->pd->context != context ||
	    uroce_user_pd(attr->pd)->pd != NULL ||
	    (attr->td != NULL && attr->td->context != context) ||
	    (attr->comp_mask & ~PARENT_FIELDS))
		return uroce_fail_null(EINVAL, "a parent domain needs a plain PD of this context, "
					       "and may have a thread domain and allocators");
	parent = uroce_user_object_create(context, UROCE_KIND_LOCAL, sizeof(*parent), NULL, NULL);
	if (parent == NULL)
		return NULL;
	parent->ibv = *attr->pd;
	parent->base.handle = attr->pd->handle;
	parent->pd = uroce_user_pd(attr->pd);
	parent->pd->users++;
	if (attr->td != NULL) {
		parent->td = uroce_user_td(attr->td);
		parent->td->users++;
	}
	return &parent->ibv;
}

static struct uroce_user_xrcd *
create_xrcd(struct ibv_context *context, struct uroce_command *command)
{
	struct uroce_user_xrcd *xrcd;

	command->op = UROCE_CMD_CREATE_XRCD;
	xrcd = uroce_user_object_create(context, UROCE_KIND_XRCD, sizeof(*xrcd), command,
					&(struct uroce_reply){0});
	if (xrcd != NULL) {
		xrcd->ibv.context = context;
		xrcd->descriptor.fd = -1;
		xrcd->file = command->xrcd.file;
	}
	return xrcd;
}

struct ibv_xrcd *
uroce_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct uroce_user_xrcd *xrcd = create_xrcd(context, &(struct uroce_command){0});

	return xrcd != NULL ? &xrcd->ibv : NULL;
}

static int
call_for_file(struct ibv_context *context, enum uroce_command_op op, struct uroce_xrc_file file)
{
	return uroce_call(context, &(struct uroce_command){.op = op, .xrcd.file = file},
			  &(struct uroce_reply){0});
}

/* Takes `fd` over if it succeeds. */
static struct ibv_xrcd *
open_shared(struct ibv_context *context, int fd, int flags)
{
	struct uroce_command command = {.xrcd = {.may_create = (flags & O_CREAT) != 0,
						 .must_create = (flags & O_EXCL) != 0}};
	struct uroce_user_xrcd *xrcd;
	struct uroce_failure failure;
	struct stat status;

	if (fstat(fd, &status) != 0)
		return uroce_fail_null(errno, "cannot use the domain's file: %s", strerror(errno));
	command.xrcd.file = (struct uroce_xrc_file){status.st_dev, status.st_ino};
	if (call_for_file(context, UROCE_CMD_CLAIM_XRC_FILE, command.xrcd.file) != 0) {
		/* Many programs name a file and share nothing. Theirs can be a domain apart. */
		uroce_print_failure("ibv_open_xrcd");
		if (errno != EOPNOTSUPP || !command.xrcd.may_create || command.xrcd.must_create)
			return NULL;
	}
	xrcd = create_xrcd(context, &command);
	if (xrcd != NULL) {
		xrcd->descriptor = uroce_descriptor_adopt(fd);
		return &xrcd->ibv;
	}
	uroce_debug_result(context, "ibv_open_xrcd", errno);
	uroce_failure_keep(&failure, errno);
	call_for_file(context, UROCE_CMD_RELEASE_XRC_FILE, command.xrcd.file);
	uroce_failure_raise(&failure);
	return NULL;
}

struct ibv_xrcd *
uroce_open_xrcd_of_file(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	UROCE_NO_CANCEL;
	struct ibv_xrcd *xrcd;
	int fd, error;

	if (!(attr->comp_mask & IBV_XRCD_INIT_ATTR_FD) || attr->fd == -1)
		return uroce_open_xrcd(context, attr);
	fd = fcntl(attr->fd, F_DUPFD_CLOEXEC, 0);
	xrcd = open_shared(context, fd,
			   attr->comp_mask & IBV_XRCD_INIT_ATTR_OFLAGS ? attr->oflags : O_CREAT);
	error = errno;
	if (xrcd == NULL && fd >= 0)
		close(fd);
	errno = error;
	return xrcd;
}

int
uroce_close_xrcd(struct ibv_xrcd *xrcd)
{
	UROCE_NO_CANCEL;
	struct ibv_context *context = xrcd->context;
	const struct uroce_user_xrcd copy = *uroce_user_xrcd(xrcd);
	int error = uroce_user_object_destroy(context, &uroce_user_xrcd(xrcd)->base);

	if (error == 0 && copy.descriptor.fd >= 0)
		call_for_file(context, UROCE_CMD_RELEASE_XRC_FILE, copy.file);
	return error;
}
