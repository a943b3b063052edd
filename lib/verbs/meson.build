# SPDX-License-Identifier: BSD-3-Clause

# What liburoce holds.
verbs_sources = files(
        'cma.c',
        'cma_event.c',
        'cma_multicast.c',
        'cma_qp.c',
        'cma_route.c',
        'connect.c',
        'context.c',
        'cq.c',
        'cq_ex.c',
        'data_path.c',
        'datagram.c',
        'descriptor.c',
        'device_memory.c',
        'domains.c',
        'event_queue.c',
        'events.c',
        'ipc.c',
        'ipc_backend.c',
        'ipc_connect.c',
        'lock.c',
        'log.c',
        'mapping.c',
        'memcheck.c',
        'memory.c',
        'objects.c',
        'pid.c',
        'post.c',
        'qp.c',
        'qp_ex.c',
        'qp_setup.c',
        'query.c',
        'spin.c',
        'srq.c',
        'strict.c',
        'strict_memory.c',
        'version.c',
)

# Only the drop-in librdmacm uses these.
sources = verbs_sources + files(
        'rdma_cm_channel.c',
        'rdma_cm_endpoint.c',
        'rdma_cm_event.c',
        'rdma_cm_id.c',
)
