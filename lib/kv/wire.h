/* SPDX-License-Identifier: BSD-3-Clause */

/* The store's requests and replies. The first byte of a request says which it is. */

#ifndef UROCE_KV_WIRE_H
#define UROCE_KV_WIRE_H

#include "kv/record.h"

enum kv_request {
	/* Then a count, and that many keys, each behind a byte of length. */
	KV_GET = 1,
	KV_PUT,	     /* struct kv_write_request, the key and the value */
	KV_DELETE,   /* the same, with no value */
	KV_DESCRIBE, /* answered by struct kv_layout */
};

#define KV_GET_HEADER_SIZE 2

/* A get is answered by one of these and its value, for as many of its keys as fit a message. */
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

struct kv_layout {
	uint64_t addr;
	uint64_t seed;
	uint64_t heap_size;
	uint32_t line_count; /* 0 if the values are on a host */
	uint32_t rkey;
	uint32_t lease_ms; /* for which READs may be posted with this, from when it was asked for */
	uint32_t zero;
};

/* A host's one handler is given the borrower's identity, as 8 bytes. */
#define KV_ATTACH_HANDLER 0

struct kv_host_region {
	uint64_t addr;
	uint64_t size;
	uint64_t generation; /* changes whenever the contents have been another store's */
	uint32_t rkey;
	uint32_t zero;
};

#endif
