/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The structures of NVMe 1.3 and NVMe over Fabrics 1.1, with the specifications' own names for
 * their fields. They are little-endian, as the processors that the services run on are.
 */

#ifndef UROCE_NVME_SPEC_H
#define UROCE_NVME_SPEC_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define NVME_PORT 4420
#define NVME_VERSION 0x10300
#define NVME_NQN_SIZE 256
#define NVME_NQN_MAX_LEN 223
#define NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"
#define NVME_UUID_NQN "nqn.2014-08.org.nvmexpress:uuid:"
#define NVME_UUID_SIZE 16
#define NVME_ALL_NAMESPACES UINT32_MAX
#define NVME_ANY_CONTROLLER 0xffff
#define NVME_MAX_CNTLID 0xffef
#define NVME_ADMIN_QUEUE_SIZE 32
#define NVME_IDENTIFY_SIZE 4096
#define NVME_PAGE_SIZE 4096

enum nvme_io_opcode {
	NVME_FLUSH = 0x00,
	NVME_WRITE = 0x01,
	NVME_READ = 0x02,
	NVME_WRITE_ZEROES = 0x08,
	NVME_DATASET_MANAGEMENT = 0x09,
};

enum nvme_admin_opcode {
	NVME_GET_LOG_PAGE = 0x02,
	NVME_IDENTIFY = 0x06,
	NVME_ABORT = 0x08,
	NVME_SET_FEATURES = 0x09,
	NVME_GET_FEATURES = 0x0a,
	NVME_ASYNC_EVENT_REQUEST = 0x0c,
	NVME_KEEP_ALIVE = 0x18,
	NVME_FABRICS = 0x7f, /* on any queue */
};

enum nvme_fabrics_type {
	NVME_PROPERTY_SET = 0x00,
	NVME_CONNECT = 0x01,
	NVME_PROPERTY_GET = 0x04,
};

/* A status code, with its type in the high byte. */
enum nvme_status {
	NVME_SUCCESS = 0x000,
	NVME_INVALID_OPCODE = 0x001,
	NVME_INVALID_FIELD = 0x002,
	NVME_INTERNAL_ERROR = 0x006,
	NVME_ABORTED_QUEUE_DELETED = 0x008,
	NVME_INVALID_NAMESPACE = 0x00b,
	NVME_COMMAND_SEQUENCE_ERROR = 0x00c,
	NVME_SGL_LENGTH_INVALID = 0x00f,
	NVME_SGL_TYPE_INVALID = 0x011,
	NVME_SGL_OFFSET_INVALID = 0x016,
	NVME_WRITE_PROTECTED = 0x020,
	NVME_LBA_OUT_OF_RANGE = 0x080,
	NVME_CAPACITY_EXCEEDED = 0x081,
	NVME_ASYNC_EVENT_LIMIT = 0x105,
	NVME_INVALID_LOG_PAGE = 0x109,
	NVME_FEATURE_NOT_SAVEABLE = 0x10d,
	NVME_FEATURE_NOT_CHANGEABLE = 0x10e,
	NVME_CONNECT_INCOMPATIBLE_FORMAT = 0x180,
	NVME_CONNECT_CONTROLLER_BUSY = 0x181,
	NVME_CONNECT_INVALID_PARAMETERS = 0x182,
	NVME_CONNECT_INVALID_HOST = 0x184,
	NVME_WRITE_FAULT = 0x280,
	NVME_UNRECOVERED_READ_ERROR = 0x281,
	NVME_STATUS_MASK = 0x7ff,
	NVME_DO_NOT_RETRY = 0x4000,
};

#define NVME_FLAGS_SGL 0x40	     /* PSDT, and no fused operation */
#define NVME_FUA (UINT32_C(1) << 30) /* in cdw12 */
#define NVME_DEALLOCATE_ZEROES (UINT32_C(1) << 25)
#define NVME_DSM_DEALLOCATE 0x4 /* in cdw11 */
#define NVME_CONNECT_NO_FLOW_CONTROL 0x4

enum nvme_sgl_type {
	NVME_SGL_IN_CAPSULE = 0x01,
	NVME_SGL_KEYED = 0x40,
	NVME_SGL_KEYED_INVALIDATE = 0x4f,
};

struct __attribute__((packed)) nvme_sgl {
	uint64_t address; /* for data in the capsule, its offset after the command */
	union __attribute__((packed)) {
		uint32_t length; /* of data in the capsule */
		struct __attribute__((packed)) {
			uint32_t keyed_length : 24;
			uint32_t key;
		};
	};
	uint8_t type;
};

struct nvme_command {
	uint8_t opcode, flags;
	uint16_t cid;
	union {
		uint32_t nsid;
		uint8_t fctype;
	};
	uint64_t reserved, mptr;
	struct nvme_sgl sgl;
	union {
		struct {
			uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
		};
		struct {
			uint64_t slba;
			uint16_t nlb; /* less 1 */
		} rw;
		struct __attribute__((packed)) {
			uint8_t lid, lsp;
			uint32_t numd; /* less 1 */
			uint16_t reserved;
			uint64_t offset;
		} log;
		struct {
			uint16_t recfmt, qid, sqsize; /* the size is less 1 */
			uint8_t cattr;
			uint32_t kato;
		} connect;
		struct {
			uint8_t is_wide;
			uint32_t offset;
			uint64_t value;
		} property;
	};
};

struct nvme_completion {
	uint64_t result;
	uint16_t sq_head, sq_id, cid;
	uint16_t status; /* shifted left by 1 */
};

struct nvme_connect_data {
	uint8_t hostid[NVME_UUID_SIZE];
	uint16_t cntlid;
	uint8_t reserved1[238];
	char subnqn[NVME_NQN_SIZE], hostnqn[NVME_NQN_SIZE];
	uint8_t reserved2[256];
};

struct nvme_dsm_range {
	uint32_t attributes, nlb;
	uint64_t slba;
};

enum nvme_property {
	NVME_CAP = 0x00,
	NVME_VS = 0x08,
	NVME_CC = 0x14,
	NVME_CSTS = 0x1c,
};

#define NVME_CC_ENABLE 0x1
#define NVME_CC_MODES 0x3ff0 /* the command set, page size and arbitration */
#define NVME_CC_SHUTDOWN 0xc000
#define NVME_CC_NORMAL_SHUTDOWN 0x4000
#define NVME_CC_ENTRY_SIZES 0x460000
#define NVME_CSTS_READY 0x1
#define NVME_CSTS_FATAL 0x2
#define NVME_CSTS_SHUT_DOWN 0x8

enum nvme_cns {
	NVME_CNS_NAMESPACE = 0,
	NVME_CNS_CONTROLLER = 1,
	NVME_CNS_ACTIVE_NAMESPACES = 2,
	NVME_CNS_DESCRIPTORS = 3,
};

enum nvme_feature {
	NVME_FEATURE_ARBITRATION = 0x01,
	NVME_FEATURE_POWER = 0x02,
	NVME_FEATURE_TEMPERATURE = 0x04,
	NVME_FEATURE_ERROR_RECOVERY = 0x05,
	NVME_FEATURE_WRITE_CACHE = 0x06,
	NVME_FEATURE_QUEUES = 0x07,
	NVME_FEATURE_ATOMICITY = 0x0a,
	NVME_FEATURE_ASYNC_EVENTS = 0x0b,
	NVME_FEATURE_KEEP_ALIVE = 0x0f,
};

enum nvme_log {
	NVME_LOG_ERRORS = 0x01,
	NVME_LOG_HEALTH = 0x02,
	NVME_LOG_FIRMWARE = 0x03,
	NVME_LOG_EFFECTS = 0x05,
	NVME_LOG_DISCOVERY = 0x70,
};

#define NVME_SGLS_SUPPORTED 0x1
#define NVME_SGLS_KEYED 0x4
#define NVME_SGLS_IN_CAPSULE (UINT32_C(1) << 20)

struct nvme_id_controller {
	uint16_t vid, ssvid;
	char sn[20], mn[40], fr[8];
	uint8_t rab, ieee[3], cmic, mdts;
	uint16_t cntlid;
	uint32_t ver, rtd3r, rtd3e, oaes, ctratt;
	uint8_t reserved1[11], cntrltype, reserved2[144];
	uint16_t oacs;
	uint8_t acl, aerl, frmw, lpa, elpe, reserved3[57];
	uint16_t kas;
	uint8_t reserved4[190], sqes, cqes;
	uint16_t maxcmd;
	uint32_t nn;
	uint16_t oncs, fuses;
	uint8_t fna, vwc, reserved5[10];
	uint32_t sgls;
	uint8_t reserved6[228];
	char subnqn[NVME_NQN_SIZE];
	uint8_t reserved7[768];
	uint32_t ioccsz, iorcsz;
	uint16_t icdoff;
	uint8_t fcatt, msdbd, reserved8[2292];
};

struct nvme_id_namespace {
	uint64_t nsze, ncap, nuse;
	uint8_t nsfeat, nlbaf, flbas, mc, dpc, dps, nmic, rescap, fpi, dlfeat;
	uint8_t reserved1[65], nsattr, reserved2[4], nguid[NVME_UUID_SIZE], eui64[8];
	struct {
		uint16_t ms;
		uint8_t lbads, rp;
	} lbaf[16];
	uint8_t reserved3[3904];
};

struct nvme_error_entry {
	uint64_t count;
	uint16_t sq_id, cid, status, location;
	uint64_t lba;
	uint32_t nsid;
	uint8_t reserved[36];
};

/* Each counter has 128 bits, of which this is the low half. */
struct nvme_health_counter {
	uint64_t value, high;
};

struct nvme_health_log {
	uint8_t critical_warning, temperature[2], spare, spare_threshold, reserved1[27];
	struct nvme_health_counter units_read, units_written, reads, writes, busy_minutes,
		power_cycles, power_on_hours, unsafe_shutdowns, media_errors, error_entries;
	uint8_t reserved2[320];
};

struct nvme_discovery_header {
	uint64_t genctr, numrec;
	uint8_t reserved[1008];
};

#define NVME_TRTYPE_RDMA 1
#define NVME_SUBTYPE_NVM 2

struct nvme_discovery_entry {
	uint8_t trtype, adrfam, subtype, treq;
	uint16_t portid, cntlid, asqsz;
	uint8_t reserved1[22];
	char trsvcid[32];
	uint8_t reserved2[192];
	char subnqn[NVME_NQN_SIZE], traddr[256];
	uint8_t qptype, prtype, cms, reserved3[253];
};

/* The private data of the connection manager's messages. */
struct nvme_rdma_request_data {
	uint16_t recfmt, qid, hrqsize, hsqsize, cntlid; /* `hsqsize` is less 1 */
	uint8_t reserved[22];
};

struct nvme_rdma_accept_data {
	uint16_t recfmt, crqsize;
	uint8_t reserved[28];
};

struct nvme_rdma_reject_data {
	uint16_t recfmt, status;
};

enum nvme_rdma_reject_status {
	NVME_REJECT_LENGTH = 1,
	NVME_REJECT_FORMAT = 2,
	NVME_REJECT_QID = 3,
	NVME_REJECT_HSQSIZE = 4,
	NVME_REJECT_NO_RESOURCES = 6,
	NVME_REJECT_IRD = 7,
};

static_assert(sizeof(struct nvme_command) == 64 && offsetof(struct nvme_command, cdw10) == 40 &&
		      offsetof(struct nvme_command, connect.kato) == 48 &&
		      offsetof(struct nvme_command, log.offset) == 48,
	      "a command");
static_assert(sizeof(struct nvme_id_controller) == NVME_IDENTIFY_SIZE &&
		      offsetof(struct nvme_id_controller, kas) == 320 &&
		      offsetof(struct nvme_id_controller, sgls) == 536 &&
		      offsetof(struct nvme_id_controller, ioccsz) == 1792,
	      "Identify Controller");
static_assert(sizeof(struct nvme_id_namespace) == NVME_IDENTIFY_SIZE &&
		      offsetof(struct nvme_id_namespace, lbaf) == 128,
	      "Identify Namespace");
static_assert(sizeof(struct nvme_connect_data) == 1024 && sizeof(struct nvme_health_log) == 512 &&
		      sizeof(struct nvme_discovery_entry) == 1024 &&
		      sizeof(struct nvme_error_entry) == 64,
	      "data and log pages");

#endif
