/* Attaches RCP's shim. It is on one cgroup at a time, since two copies would both write an option.
 */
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
	const struct mntent *mount = NULL;

	while (mounts && (mount = getmntent(mounts)) && strcmp(mount->mnt_type, "cgroup2") != 0)
		;
	if (mount)
		snprintf(root, PATH_MAX, "%s", mount->mnt_dir);
	if (mounts)
		endmntent(mounts);
	return mount;
}

/* Returns the shim's id, or 0. */
static __u32 shim_on(const char *cgroup)
{
	__u32 ids[PROGRAMS_MAX], count = PROGRAMS_MAX, flags;
	int fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC), map = -ENOENT;

	if (fd < 0)
		return 0;
	if (bpf_prog_query(fd, BPF_CGROUP_SOCK_OPS, 0, &flags, ids, &count) < 0)
		count = 0;
	close(fd);
	while (map < 0 && count > 0)
		map = objects_map_of(ids[--count], "braid_shim");
	return map >= 0 && close(map) == 0 ? ids[count] : 0;
}

/* The same, for whichever cgroup has it. */
static __u32 find_shim(char cgroup[PATH_MAX])
{
	FTS *tree = find_root(cgroup) ? fts_open((char *[]){ cgroup, NULL },
						 FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL)
				      : NULL;
	const FTSENT *entry;
	__u32 id = 0;

	while (tree && !id && (entry = fts_read(tree)))
		if (entry->fts_info == FTS_D && (id = shim_on(entry->fts_path)))
			snprintf(cgroup, PATH_MAX, "%s", entry->fts_path);
	if (tree)
		fts_close(tree);
	return id;
}

int shim_detach(struct braid_error *err)
{
	char cgroup[PATH_MAX];
	__u32 id = find_shim(cgroup);

	if (!id)
		return 0;
	int fd = open(cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC), shim = bpf_prog_get_fd_by_id(id);
	int rc = bpf_prog_detach2(shim, fd, BPF_CGROUP_SOCK_OPS);

	close(shim);
	close(fd);
	return braid_net_error(err, rc, "detach the shim");
}

static int share(struct bpf_map *map)
{
	int fd = objects_find_map(bpf_map__name(map));
	int rc = fd < 0 ? fd : bpf_map__reuse_fd(map, fd);

	if (fd >= 0)
		close(fd);
	return rc;
}

static int attach_to(int cgroup, struct braid_error *err)
{
	struct shim *object = shim__open();
	int rc = object ? share(object->maps.braid_flows) : braid_errno();

	if (rc == 0)
		rc = share(object->maps.braid_settings);
	if (rc == 0)
		rc = shim__load(object);
	if (braid_net_error(err, rc, "load the shim") == 0 && (rc = shim_detach(err)) == 0)
		rc = braid_net_error(err,
				     bpf_prog_attach(bpf_program__fd(object->progs.braid_shim),
						     cgroup, BPF_CGROUP_SOCK_OPS,
						     BPF_F_ALLOW_MULTI),
				     "attach the shim");
	shim__destroy(object);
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
	if (!find_shim(found) && !find_root(found))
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
	bool attached = find_shim(cgroup);

	return json_pack("{s:b, s:s*}", "attached", attached, "cgroup", attached ? cgroup : NULL);
}
