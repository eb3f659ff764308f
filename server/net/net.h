/* braid-net. Each call that changes something can be repeated, and so can its undoing. */
#pragma once
#include <jansson.h>
#include <stdint.h>

#include "error.h"

/* A command line. What is not given is 0 or null. */
struct request {
	char **operands; /* ends with null */
	int count;
	bool off, apply, json;
	const char *cgroup;
	uint64_t multiplier;
	uint64_t cap, rate; /* bytes a second */
	uint64_t buffer_ms;
};

typedef int verb_fn(const struct request *request, struct braid_error *err);

#define net_refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)
#define net_lacks(err, what)                                                                       \
	braid_fail(err, BRAID_FAULT_NETWORK, ENOTSUP, "the kernel lacks %s", what)

/* objects.c: the BPF objects in the kernel. Nothing is pinned. A name alone proves nothing, since
 * some kernels let any user make a map or a socket filter. So a map is reached through a program
 * that only an administrator can load, or is itself of such a type. */
int objects_check_kernel(int program_type, struct braid_error *err);
bool objects_is_program(uint32_t id, const char *name);
/* These return a descriptor, or -ENOENT. A map's values must have the size that is given. */
int objects_map_of(uint32_t program_id, const char *name, size_t value_size);
/* For a map that the loaded congestion controls use. */
int objects_map_of_controls(const char *name, size_t value_size);
/* For the map that registers a congestion control. */
int objects_find_control(const char *name);

/* controls.c */
bool controls_are_loaded(void);
verb_fn controls_load;
int controls_unload(struct braid_error *err);
json_t *controls_status(void);

/* shim.c */
verb_fn shim_attach;
int shim_detach(struct braid_error *err);
json_t *shim_status(void);

/* tc.c */
/* Runs tc with those words, which end with null. With an answer, asks for JSON. */
int tc_run(const char *const *words, json_t **answer, struct braid_error *err);
#define tc(answer, err, ...) tc_run((const char *const[]){ __VA_ARGS__, nullptr }, answer, err)

/* queues.c: what braid-net puts at the root of a device, which is one thing at a time. */
verb_fn queues_set_router, queues_set_discipline;
int queues_clear(const char *device, struct braid_error *err);
int queues_clear_all(struct braid_error *err);
json_t *queues_status(void);

/* router.c: the router's program. */
int router_attach(const char *device, uint64_t capacity, struct braid_error *err);
int router_detach(const char *device, struct braid_error *err);
/* null if the device has none. */
json_t *router_status(const char *device);

/* share.c: runs until it is killed. */
verb_fn share_run;

/* tuning.c */
int tuning_apply(struct braid_error *err);
int tuning_undo(struct braid_error *err);
json_t *tuning_status(void);
enum { SETTING_TEXT = 512 }; /* room for the value of one under net.ipv4 */
