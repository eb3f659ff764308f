/* A device's queues. The kernel's default has no handle, and only that or braid's own is replaced,
 * since nothing else could be put back. */
#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel/bpf/router.h"
#include "net.h"
#include "util.h"

#define TOP_CLASS BRAID_HANDLE "1"
#define OTHER_CLASS BRAID_HANDLE "20"

enum { BUFFER_MS = 100, BUFFER_MIN = 256 << 10, BURST_MIN = 16 << 10, PARAMETERS_MAX = 16 };

static const char *const disciplines[] = { "afcd", "fall" };

struct number {
	char text[32];
};

static struct number number(uint64_t value, const char *unit)
{
	struct number made;

	snprintf(made.text, sizeof(made.text), "%" PRIu64 "%s", value, unit);
	return made;
}

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static bool is_discipline(const char *kind)
{
	return strcmp(kind, disciplines[0]) == 0 || strcmp(kind, disciplines[1]) == 0;
}

enum owner { KERNELS, OURS, ANOTHERS };

static int owner_of(const char *device, struct braid_error *err)
{
	json_t *roots;

	if (!if_nametoindex(device))
		return net_refuse(err, "there is no device named %s", device);
	if (tc(&roots, err, "qdisc", "show", "dev", device, "root") < 0)
		return -err->code;
	const char *handle = text_of(json_array_get(roots, 0), "handle");
	enum owner owner = strcmp(handle, BRAID_HANDLE) == 0		      ? OURS
			   : roots && (!*handle || strcmp(handle, "0:") == 0) ? KERNELS
									      : ANOTHERS;

	json_decref(roots);
	return (int)owner;
}

int queues_clear(const char *device, struct braid_error *err)
{
	int owner = owner_of(device, err), rc = owner < 0 ? owner : router_detach(device, err);

	return rc == 0 && owner == OURS ? tc(nullptr, err, "qdisc", "delete", "dev", device, "root")
					: rc;
}

static int claim(const char *device, struct braid_error *err)
{
	int owner = owner_of(device, err);

	if (owner != ANOTHERS)
		return owner < 0 ? owner : queues_clear(device, err);
	return braid_advise(
		err, net_refuse(err, "%s has a queue discipline that is not braid's", device),
		"remove it first, with 'tc qdisc delete dev DEVICE root'");
}

static int add_class(const char *device, const char *parent, const char *id, const char *priority,
		     uint64_t assured, uint64_t rate, struct braid_error *err)
{
	struct number low = number(8 * assured, "bit"), high = number(8 * rate, "bit"),
		      burst = number(MAX(rate / 1000, BURST_MIN), "");

	return tc(nullptr, err, "class", "add", "dev", device, "parent", parent, "classid", id,
		  "htb", "rate", low.text, "ceil", high.text, "burst", burst.text, "cburst",
		  burst.text, "prio", priority, "quantum", "65536");
}

/* Makes the device the bottleneck, with a class for all traffic that names no other. */
static int shape(const char *device, uint64_t rate, struct braid_error *err)
{
	int rc = tc(nullptr, err, "qdisc", "add", "dev", device, "root", "handle", BRAID_HANDLE,
		    "htb", "default", "20");

	if (rc == -ENOTSUP)
		return net_lacks(err, "the htb discipline (CONFIG_NET_SCH_HTB)");
	if (rc == 0)
		rc = add_class(device, BRAID_HANDLE, TOP_CLASS, "0", rate, rate, err);
	return rc < 0 ? rc
		      : add_class(device, TOP_CLASS, OTHER_CLASS, "1",
				  braid_rcp_times(rate, BRAID_RCP_SHARE_MIN), rate, err);
}

/* What was half done is taken away again. */
static int settle(const char *device, int rc)
{
	struct braid_error ignored;

	if (rc < 0)
		queues_clear(device, &ignored);
	return rc;
}

/* RCP's queue goes first. Its rate law keeps it to its share, and the other class's assured rate
 * holds against senders that ignore the law. */
int queues_set_router(const struct request *request, struct braid_error *err)
{
	const char *device = request->operands[0];
	const char *const classes[] = { BRAID_RCP_CLASS, OTHER_CLASS };
	uint64_t rate = request->rate,
		 buffer_ms = request->buffer_ms ? request->buffer_ms : BUFFER_MS;
	struct number limit =
		number(braid_between(BUFFER_MIN, rate / 1000 * buffer_ms, INT32_MAX), "");

	if (!rate)
		return net_refuse(err, "a router needs the link's --rate");
	if (claim(device, err) < 0)
		return -err->code;
	int rc = shape(device, rate, err);

	if (rc == 0)
		rc = add_class(device, TOP_CLASS, BRAID_RCP_CLASS, "0",
			       braid_rcp_times(rate, BRAID_RCP_SHARE_MIN), rate, err);
	for (size_t i = 0; rc == 0 && i < BRAID_COUNT(classes); i++)
		rc = tc(nullptr, err, "qdisc", "add", "dev", device, "parent", classes[i], "bfifo",
			"limit", limit.text);
	return settle(device, rc < 0 ? rc : router_attach(device, rate, err));
}

/* So that a slip leaves the old queue in place. tc reads parameters before it looks for a device,
 * and none can have this name. */
static int check_parameters(const char **words, struct braid_error *err)
{
	const char *device = words[3];

	words[3] = ".";
	int rc = tc_run(words, nullptr, err);

	words[3] = device;
	if (rc != -EINVAL || strstr(err->text, "Cannot find device"))
		return rc == -EINVAL ? 0 : rc;
	err->fault = BRAID_FAULT_USAGE;
	if (strstr(err->text, "Unknown qdisc"))
		err->remedy = "set TC_LIB_DIR to the directory of q_afcd.so";
	return rc;
}

int queues_set_discipline(const struct request *request, struct braid_error *err)
{
	const char *device = request->operands[0], *kind = request->operands[1];
	const char *words[8 + PARAMETERS_MAX + 1] = {
		"qdisc",  "add",
		"dev",	  device,
		"parent", request->rate ? OTHER_CLASS : "root",
		"handle", request->rate ? "b1e:" : BRAID_HANDLE
	};

	if (!kind || !is_discipline(kind) || request->count > 1 + PARAMETERS_MAX)
		return net_refuse(err, "qdisc takes a device, then afcd or fall, then parameters");
	memcpy(words + 8, request->operands + 1, (size_t)(request->count - 1) * sizeof(*words));
	if (check_parameters(words, err) < 0 || claim(device, err) < 0)
		return -err->code;
	int rc = request->rate ? shape(device, request->rate, err) : 0;

	if (rc == 0 && (rc = tc_run(words, nullptr, err)) == -ENOTSUP)
		rc = braid_advise(err,
				  braid_fail(err, BRAID_FAULT_NETWORK, ENOTSUP,
					     "the kernel lacks sch_%s", kind),
				  access("/proc/modules", F_OK) == 0
					  ? "build it with 'dkms install braid/" BRAID_VERSION "'"
					  : "it cannot load modules (CONFIG_MODULES)");
	return settle(device, rc);
}

static bool is_inserted(const char *kind)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/module/sch_%s", kind);
	return access(path, F_OK) == 0;
}

int queues_clear_all(struct braid_error *err)
{
	struct if_nameindex *devices = if_nameindex();
	int rc = devices ? 0 : braid_net_error(err, braid_errno(), "list the devices");
	char module[16];

	for (const struct if_nameindex *one = devices; rc == 0 && one->if_name; one++)
		rc = queues_clear(one->if_name, err);
	if (devices)
		if_freenameindex(devices);
	for (size_t i = 0; rc == 0 && i < BRAID_COUNT(disciplines); i++) {
		snprintf(module, sizeof(module), "sch_%s", disciplines[i]);
		if (is_inserted(disciplines[i]) &&
		    syscall(SYS_delete_module, module, O_NONBLOCK) < 0)
			rc = braid_advise(err,
					  braid_fail(err, BRAID_FAULT_NETWORK, EBUSY,
						     "cannot remove %s", module),
					  "a queue that was made with tc, or in another namespace, "
					  "still uses it");
	}
	return rc;
}

json_t *queues_status(void)
{
	json_t *all = nullptr, *status = json_object(), *queue;
	struct braid_error ignored;
	size_t i;

	tc(&all, &ignored, "qdisc", "show");
	json_array_foreach (all, i, queue) {
		const char *device = text_of(queue, "dev");

		if (is_discipline(text_of(queue, "kind")))
			json_object_set(status, device, queue);
		else if (strcmp(text_of(queue, "handle"), BRAID_HANDLE) == 0)
			json_object_set_new(status, device, router_status(device));
	}
	json_decref(all);
	return status;
}
