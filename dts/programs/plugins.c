/* SPDX-License-Identifier: BSD-3-Clause */

/* Loads, uses and unloads a library again and again, as a program with plugins does. */
#include <dlfcn.h>
#include <uroce.h>

#include "common.h"

#define CYCLES 20
#define CALL(library, name) ((__typeof__(&(name)))find(library, #name))

static void *
find(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	REQUIRE(symbol != NULL);
	return symbol;
}

static void
use_ibverbs(void *library)
{
	struct ibv_device **list = CALL(library, ibv_get_device_list)(NULL);
	struct ibv_comp_channel *channel;
	struct ibv_context *context;

	REQUIRE(list != NULL && list[0] != NULL);
	REQUIRE((context = CALL(library, ibv_open_device)(list[0])) != NULL);
	CALL(library, ibv_free_device_list)(list);
	REQUIRE((channel = CALL(library, ibv_create_comp_channel)(context)) != NULL);
	REQUIRE(CALL(library, ibv_destroy_comp_channel)(channel) == 0);
	REQUIRE(CALL(library, ibv_close_device)(context) == 0);
}

static void
use_rdmacm(void *library)
{
	struct rdma_event_channel *channel = CALL(library, rdma_create_event_channel)();
	struct rdma_cm_id *id;

	REQUIRE(channel != NULL);
	REQUIRE(CALL(library, rdma_create_id)(channel, &id, NULL, RDMA_PS_TCP) == 0);
	REQUIRE(CALL(library, rdma_listen)(id, 1) == 0 && CALL(library, rdma_destroy_id)(id) == 0);
	CALL(library, rdma_destroy_event_channel)(channel);
}

static void
use_uroce(void *library)
{
	struct ibv_context *context = CALL(library, uroce_open_device)();

	REQUIRE(context != NULL && CALL(library, uroce_close_device)(context) == 0);
}

static const char *file;
static void (*use)(void *library);

static void
cycle(void)
{
	void *library = dlopen(file, RTLD_NOW);

	if (library == NULL)
		fail("%s", dlerror());
	use(library);
	REQUIRE(dlclose(library) == 0);
}

/* A library may stay loaded, and keep what it opened the first time. */
static void
cycles(const char *name, void (*user)(void *library))
{
	size_t descriptors;

	file = name;
	use = user;
	REQUIRE(dlopen(file, RTLD_NOW | RTLD_NOLOAD) == NULL);
	cycle();
	descriptors = list_descriptors(NULL, 0);
	for (int i = 0; i < CYCLES; i++)
		cycle();
	REQUIRE(list_descriptors(NULL, 0) == descriptors);
	run_in_child(cycle);
	cycle();
}

static void
ibverbs(void)
{
	cycles("libibverbs.so.1", use_ibverbs);
}

static void
rdmacm(void)
{
	cycles("librdmacm.so.1", use_rdmacm);
}

static void
uroce(void)
{
	cycles("liburoce.so.0", use_uroce);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"ibverbs", ibverbs}, {"rdmacm", rdmacm}, {"uroce", uroce}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
