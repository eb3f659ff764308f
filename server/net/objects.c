#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <string.h>
#include <unistd.h>

#include "net.h"

int objects_check_kernel(int program_type, struct braid_error *err)
{
	__u32 id;

	if (bpf_prog_get_next_id(0, &id) == -ENOSYS)
		return net_lacks(err, "BPF (CONFIG_BPF_SYSCALL)");
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		return net_lacks(err, "/sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF)");
	if (libbpf_probe_bpf_prog_type((enum bpf_prog_type)program_type, NULL) > 0)
		return 0;
	return net_lacks(err, program_type == BPF_PROG_TYPE_SOCK_OPS
				      ? "BPF programs on cgroups (CONFIG_CGROUP_BPF)"
			      : program_type == BPF_PROG_TYPE_SCHED_CLS
				      ? "BPF classifiers (CONFIG_NET_CLS_BPF)"
				      : "congestion controls in BPF (CONFIG_BPF_JIT)");
}

/* An older one may linger, for sockets that were open when it was unloaded. */
int objects_find_map(const char *name)
{
	int found = -ENOENT;

	for (__u32 id = 0; bpf_map_get_next_id(id, &id) == 0;) {
		struct bpf_map_info info = { 0 };
		int fd = bpf_map_get_fd_by_id(id), spare = fd;

		if (bpf_obj_get_info_by_fd(fd, &info, &(__u32){ sizeof(info) }) == 0 &&
		    strcmp(info.name, name) == 0) {
			spare = found;
			found = fd;
		}
		if (spare >= 0)
			close(spare);
	}
	return found;
}

int objects_map_of(uint32_t program_id, const char *program_name)
{
	__u32 map_id = 0;
	struct bpf_prog_info info = { .nr_map_ids = 1, .map_ids = (uintptr_t)&map_id };
	int fd = bpf_prog_get_fd_by_id(program_id);

	if (fd < 0)
		return -ENOENT;
	int rc = bpf_obj_get_info_by_fd(fd, &info, &(__u32){ sizeof(info) });

	close(fd);
	return rc == 0 && strcmp(info.name, program_name) == 0 ? bpf_map_get_fd_by_id(map_id)
							       : -ENOENT;
}
