/* Attaches RCP's shim. It is on one cgroup at a time, since two copies would both write an option.
 */
#include <activation.skel.h>
#include <bpf/bpf.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <shim.skel.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "net.h"
#include "util.h"

enum { PROGRAMS_MAX = 64 }; /* the kernel's limit for one hook of a cgroup */

static bool find_root(char root[PATH_MAX])
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	const struct mntent *mount = nullptr;

	while (mounts && (mount = getmntent(mounts)) && strcmp(mount->mnt_type, "cgroup2") != 0)
		;
	if (mount)
		snprintf(root, PATH_MAX, "%s", mount->mnt_dir);
	if (mounts)
		endmntent(mounts);
	return mount;
}

/* Returns the id of the cgroup's program of that name, or 0. */
static __u32 program_on(const char *cgroup, const char *name)
{
	__u32 ids[PROGRAMS_MAX], count = PROGRAMS_MAX, flags;
	int fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return 0;
	if (bpf_prog_query(fd, BPF_CGROUP_SOCK_OPS, 0, &flags, ids, &count) < 0)
		count = 0;
	close(fd);
	while (count > 0)
		if (objects_is_program(ids[--count], name))
			return ids[count];
	return 0;
}

/* The same, for whichever cgroup has it. */
static __u32 find_program(const char *name, char cgroup[PATH_MAX])
{
	FTS *tree = find_root(cgroup) ? fts_open((char *[]){ cgroup, nullptr },
						 FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, nullptr)
				      : nullptr;
	const FTSENT *entry;
	__u32 id = 0;

	while (tree && !id && (entry = fts_read(tree)))
		if (entry->fts_info == FTS_D && (id = program_on(entry->fts_path, name)))
			snprintf(cgroup, PATH_MAX, "%s", entry->fts_path);
	if (tree)
		fts_close(tree);
	return id;
}

static int detach(const char *name, struct braid_error *err)
{
	char cgroup[PATH_MAX];
	__u32 id = find_program(name, cgroup);

	if (!id)
		return 0;
	int fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
	    program = bpf_prog_get_fd_by_id(id);
	int rc = bpf_prog_detach2(program, fd, BPF_CGROUP_SOCK_OPS);

	close(program);
	close(fd);
	return braid_net_error(err, rc, "detach the shim");
}

int shim_detach(struct braid_error *err)
{
	return detach("braid_shim", err) < 0 ? -err->code : detach("braid_adopt", err);
}

static int share(struct bpf_map *map)
{
	int fd = objects_map_of_controls(bpf_map__name(map), bpf_map__value_size(map));
	int rc = fd < 0 ? fd : bpf_map__reuse_fd(map, fd);

	if (fd >= 0)
		close(fd);
	return rc;
}

static int attach(const struct bpf_program *program, int cgroup, struct braid_error *err)
{
	int rc = bpf_prog_attach(bpf_program__fd(program), cgroup, BPF_CGROUP_SOCK_OPS,
				 BPF_F_ALLOW_MULTI);

	return braid_net_error(err, rc, "attach the shim");
}

/* A cgroup's programs run in the order of their attaching. */
static int attach_to(int cgroup, struct braid_error *err)
{
	struct activation *activation = activation__open_and_load();
	struct shim *object = activation ? shim__open() : nullptr;
	int rc = object ? share(object->maps.braid_flows) : braid_errno();

	if (rc == 0)
		rc = share(object->maps.braid_settings);
	if (rc == 0)
		rc = shim__load(object);
	if (braid_net_error(err, rc, "load the shim") == 0)
		rc = shim_detach(err);
	if (rc == 0)
		rc = attach(activation->progs.braid_adopt, cgroup, err);
	if (rc == 0)
		rc = attach(object->progs.braid_shim, cgroup, err);
	shim__destroy(object);
	activation__destroy(activation);
	return rc;
}

/* Without a cgroup it stays where it is, or else serves the whole host. */
int shim_attach(const struct request *request, struct braid_error *err)
{
	char found[PATH_MAX];
	const char *cgroup = request->cgroup ? request->cgroup : found;
	struct statfs system;

	if (objects_check_kernel(BPF_PROG_TYPE_SOCK_OPS, err) < 0)
		return -err->code;
	if (!find_program("braid_shim", found) && !find_root(found))
		return braid_advise(err, net_lacks(err, "a mounted cgroup2 file system"),
				    "mount one with 'mount -t cgroup2 none DIRECTORY'");
	int fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int rc = fd < 0 || fstatfs(fd, &system) < 0 || system.f_type != CGROUP2_SUPER_MAGIC
			 ? net_refuse(err, "%s is not a directory of cgroup2", cgroup)
			 : attach_to(fd, err);

	if (fd >= 0)
		close(fd);
	return rc;
}

json_t *shim_status(void)
{
	char cgroup[PATH_MAX];
	bool attached = find_program("braid_shim", cgroup);

	return json_pack("{s:b, s:s*}", "attached", attached, "cgroup",
			 attached ? cgroup : nullptr);
}
