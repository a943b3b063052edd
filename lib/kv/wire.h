/* SPDX-License-Identifier: BSD-3-Clause */

/* The store's requests and replies. The first byte of a request is its enum kv_request. */

#ifndef UROCE_KV_WIRE_H
#define UROCE_KV_WIRE_H

#include "kv/record.h"

enum kv_request {
	/*
	 * Followed by a byte of count, and that many keys. Each key follows a byte with its length.
	 */
	KV_GET = 1,
	KV_PUT,	     /* struct kv_write_request, the key and the value */
	KV_DELETE,   /* the same, with no value */
	KV_DESCRIBE, /* its reply is a struct kv_layout */
};

#define KV_GET_HEADER_SIZE 2

/* A get's reply has one of these, and then the value, for as many keys as fit in a message. */
struct __attribute__((packed)) kv_get_reply {
	uint64_t version; /* 0 if the key is absent */
	uint32_t len;
};

struct kv_write_request {
	uint8_t request;
	uint8_t is_conditional;
	uint8_t key_len;
	uint8_t zero[5];
	uint64_t version;
};

struct kv_write_reply {
	uint64_t version;
	uint32_t error; /* 0, ENOENT or EEXIST */
	uint32_t zero;
};

/* What a one-sided reader needs to know about the store's memory. */
struct kv_layout {
	uint64_t addr;
	uint64_t seed;
	uint64_t heap_size;
	uint32_t line_count; /* 0 if the values are on a host */
	uint32_t rkey;
	/* READs may use this layout for so long, counted from when it was requested. */
	uint32_t lease_ms;
	uint32_t zero;
};

/*
 * A host's only handler. The request is the store's identity, 8 bytes; the reply, a kv_host_region.
 */
#define KV_ATTACH_HANDLER 0

struct kv_host_region {
	uint64_t addr;
	uint64_t size;
	uint64_t generation; /* changes whenever the memory gets another owner */
	uint32_t rkey;
	uint32_t zero;
};

#endif
