/* Registers the congestion controls, which are for the whole machine, and keeps their settings. */
#include <bpf/bpf.h>
#include <controls.skel.h>
#include <unistd.h>

#include "engine/congestion.h"
#include "engine/sysctl.h"
#include "kernel/vrtt.h"
#include "net.h"
#include "util.h"

enum { DEFAULT_CAP = 1250000 }; /* 10 Gbit/s */

static const char *const names[] = { BRAID_VRTT, BRAID_RCP };

static bool is_loaded(const char *name)
{
	return braid_congestion_is_listed("available", name);
}

bool controls_are_loaded(void)
{
	return is_loaded(BRAID_VRTT) && is_loaded(BRAID_RCP);
}

static int find_settings(void)
{
	return objects_map_of_controls("braid_settings", sizeof(struct braid_host_settings));
}

static int write_settings(int map, const struct request *request, struct braid_error *err)
{
	struct braid_host_settings settings = {};
	char ordinary[SETTING_TEXT];
	__u32 key = 0;

	bpf_map_lookup_elem(map, &key, &settings);
	if (request->cap || !settings.cap)
		settings.cap = request->cap ? (__u32)(request->cap / 1000) : DEFAULT_CAP;
	if (request->multiplier || !settings.multiplier)
		settings.multiplier =
			request->multiplier ? (__u32)request->multiplier : BRAID_VRTT_MULTIPLIER;
	braid_net_setting("tcp_congestion_control", ordinary, sizeof(ordinary));
	snprintf(settings.ordinary, sizeof(settings.ordinary), "%s",
		 strcmp(ordinary, BRAID_RCP) == 0 ? "reno" : ordinary);
	return braid_net_error(err, bpf_map_update_elem(map, &key, &settings, BPF_ANY),
			       "store the settings");
}

static int configure(const struct request *request, struct braid_error *err)
{
	int map = braid_net_error(err, find_settings(), "find the settings");
	int rc = map < 0 ? map : write_settings(map, request, err);

	if (map >= 0)
		close(map);
	return rc;
}

/* With its link let go of, a control stays when this process ends. */
static int enrol(struct bpf_map *control, struct braid_error *err)
{
	struct bpf_link *link = bpf_map__attach_struct_ops(control);

	if (!link)
		return braid_net_error(err, braid_errno(), "register a congestion control");
	bpf_link__disconnect(link);
	bpf_link__destroy(link);
	return 0;
}

int controls_load(const struct request *request, struct braid_error *err)
{
	if (controls_are_loaded())
		return configure(request, err);
	if (objects_check_kernel(BPF_PROG_TYPE_STRUCT_OPS, err) < 0 || controls_unload(err) < 0)
		return -err->code;
	struct controls *object = controls__open_and_load();

	if (!object)
		return braid_advise(
			err, braid_net_error(err, braid_errno(), "load the congestion controls"),
			"they need Linux 6.1 or later");
	int rc = write_settings(bpf_map__fd(object->maps.braid_settings), request, err);

	if (rc == 0)
		rc = enrol(object->maps.braid_vrtt, err);
	if (rc == 0)
		rc = enrol(object->maps.braid_rcp, err);
	controls__destroy(object);
	return rc;
}

int controls_unload(struct braid_error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < BRAID_COUNT(names); i++) {
		if (!is_loaded(names[i]))
			continue;
		int map = objects_find_control(names[i]);

		rc = map < 0 ? map : bpf_map_delete_elem(map, &(__u32){});
		if (map >= 0)
			close(map);
	}
	return braid_net_error(err, rc, "remove a congestion control");
}

json_t *controls_status(void)
{
	struct braid_host_settings settings = {};
	json_t *status = json_pack("{s:b}", "loaded", controls_are_loaded());
	int map = controls_are_loaded() ? find_settings() : -ENOENT;

	if (map < 0)
		return status;
	if (bpf_map_lookup_elem(map, &(__u32){}, &settings) == 0)
		json_object_update_new(status, json_pack("{s:i, s:I, s:s}", "multiplier",
							 settings.multiplier, "cap_bps",
							 settings.cap * (json_int_t)8000,
							 "falls_back_to", settings.ordinary));
	close(map);
	return status;
}
