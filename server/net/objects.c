#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <string.h>
#include <unistd.h>

#include "net.h"

enum { MAPS_MAX = 8 }; /* of one of our programs */

int objects_check_kernel(int program_type, struct braid_error *err)
{
	__u32 id;

	if (bpf_prog_get_next_id(0, &id) == -ENOSYS)
		return net_lacks(err, "BPF (CONFIG_BPF_SYSCALL)");
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		return net_lacks(err, "/sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF)");
	if (libbpf_probe_bpf_prog_type((enum bpf_prog_type)program_type, nullptr) > 0)
		return 0;
	return net_lacks(err, program_type == BPF_PROG_TYPE_SOCK_OPS
				      ? "BPF programs on cgroups (CONFIG_CGROUP_BPF)"
			      : program_type == BPF_PROG_TYPE_SCHED_CLS
				      ? "BPF classifiers (CONFIG_NET_CLS_BPF)"
				      : "congestion controls in BPF (CONFIG_BPF_JIT)");
}

/* Leaves *info as it was if there is no such program. */
static void describe_program(__u32 id, struct bpf_prog_info *info)
{
	int fd = bpf_prog_get_fd_by_id(id);

	if (fd < 0)
		return;
	bpf_obj_get_info_by_fd(fd, info, &(__u32){ sizeof(*info) });
	close(fd);
}

bool objects_is_program(uint32_t id, const char *name)
{
	struct bpf_prog_info info = {};

	describe_program(id, &info);
	return strcmp(info.name, name) == 0;
}

/* Returns a descriptor if the map has that name, or else -ENOENT. */
static int open_map(__u32 id, const char *name, struct bpf_map_info *info)
{
	int fd = bpf_map_get_fd_by_id(id);

	*info = (struct bpf_map_info){};
	if (fd < 0)
		return -ENOENT;
	if (bpf_obj_get_info_by_fd(fd, info, &(__u32){ sizeof(*info) }) == 0 &&
	    strcmp(info->name, name) == 0)
		return fd;
	close(fd);
	return -ENOENT;
}

int objects_map_of(uint32_t program_id, const char *name, size_t value_size)
{
	__u32 ids[MAPS_MAX] = {};
	struct bpf_prog_info program = { .nr_map_ids = MAPS_MAX, .map_ids = (uintptr_t)ids };
	struct bpf_map_info map;

	describe_program(program_id, &program);
	for (size_t i = 0; i < MAPS_MAX && ids[i]; i++) {
		int fd = open_map(ids[i], name, &map);

		if (fd >= 0 && map.value_size == value_size)
			return fd;
		if (fd >= 0)
			close(fd);
	}
	return -ENOENT;
}

/* Older controls may linger, for sockets that were open when they were unloaded. So this and the
 * next take the newest. */
int objects_map_of_controls(const char *name, size_t value_size)
{
	__u32 newest = 0;

	for (__u32 id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
		struct bpf_prog_info info = {};

		describe_program(id, &info);
		if (info.type == BPF_PROG_TYPE_STRUCT_OPS && strcmp(info.name, "rcp_start") == 0)
			newest = id;
	}
	return objects_map_of(newest, name, value_size);
}

int objects_find_control(const char *name)
{
	int found = -ENOENT;

	for (__u32 id = 0; bpf_map_get_next_id(id, &id) == 0;) {
		struct bpf_map_info info;
		int fd = open_map(id, name, &info), spare = fd;

		if (fd >= 0 && info.type == BPF_MAP_TYPE_STRUCT_OPS) {
			spare = found;
			found = fd;
		}
		if (spare >= 0)
			close(spare);
	}
	return found;
}
