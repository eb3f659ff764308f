#include <bpf/bpf.h>
#include <net/if.h>
#include <router.skel.h>
#include <unistd.h>

#include "kernel/bpf/router.h"
#include "net.h"

enum { FILTER = 0xb1d }; /* its handle and its priority */

static struct bpf_tc_hook hook_of(const char *device)
{
	return (struct bpf_tc_hook){ .sz = sizeof(struct bpf_tc_hook),
				     .ifindex = (int)if_nametoindex(device),
				     .attach_point = BPF_TC_EGRESS };
}

/* Returns a descriptor of the router's state, or an error. */
static int find_state(const char *device)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER, .priority = FILTER);
	struct bpf_tc_hook hook = hook_of(device);
	libbpf_print_fn_t printer = libbpf_set_print(nullptr);
	int rc = bpf_tc_query(&hook, &filter);

	libbpf_set_print(printer);
	return rc < 0 ? rc
		      : objects_map_of(filter.prog_id, "braid_router",
				       sizeof(struct braid_router_state));
}

int router_attach(const char *device, uint64_t capacity, struct braid_error *err)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER, .priority = FILTER);
	struct braid_router_state state = { .law.capacity = capacity };
	struct bpf_tc_hook hook = hook_of(device);

	if (objects_check_kernel(BPF_PROG_TYPE_SCHED_CLS, err) < 0)
		return -err->code;
	int rc = tc(nullptr, err, "qdisc", "replace", "dev", device, "clsact");

	if (rc < 0)
		return rc == -ENOTSUP
			       ? net_lacks(err, "the clsact discipline (CONFIG_NET_SCH_INGRESS)")
			       : rc;
	struct router *object = router__open_and_load();

	if (!object)
		return braid_net_error(err, braid_errno(), "load the router");
	filter.prog_fd = bpf_program__fd(object->progs.braid_route);
	rc = bpf_map_update_elem(bpf_map__fd(object->maps.braid_router), &(__u32){}, &state,
				 BPF_ANY);
	if (rc == 0)
		rc = bpf_tc_attach(&hook, &filter);
	router__destroy(object);
	return rc == -ENOENT ? net_lacks(err, "BPF classifiers (CONFIG_NET_CLS_BPF)")
			     : braid_net_error(err, rc, "attach the router");
}

static bool has_filters(const char *device, const char *direction)
{
	struct braid_error err;
	json_t *filters = nullptr;

	tc(&filters, &err, "filter", "show", "dev", device, direction);
	bool has = !filters || json_array_size(filters) > 0;

	json_decref(filters);
	return has;
}

int router_detach(const char *device, struct braid_error *err)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = FILTER, .priority = FILTER);
	struct bpf_tc_hook hook = hook_of(device);
	int state = find_state(device);

	if (state < 0)
		return 0;
	close(state);
	int rc = braid_net_error(err, bpf_tc_detach(&hook, &filter), "detach the router");

	return rc < 0 || has_filters(device, "egress") || has_filters(device, "ingress")
		       ? rc
		       : tc(nullptr, err, "qdisc", "delete", "dev", device, "clsact");
}

json_t *router_status(const char *device)
{
	struct braid_router_state state;
	const struct braid_rcp_router *law = &state.law;
	int map = find_state(device);

	if (map < 0)
		return nullptr;
	int rc = bpf_map_lookup_elem_flags(map, &(__u32){}, &state, BPF_F_LOCK);

	close(map);
	return rc < 0 ? nullptr
		      : json_pack("{s:s, s:I, s:I, s:I, s:I, s:I}", "kind", "router", "link_bps",
				  8 * law->capacity, "rcp_part_bps", 8 * law->part, "rate_bps",
				  8 * law->rate, "rtt_us", law->rtt_us, "queue_bytes", law->queue);
}
