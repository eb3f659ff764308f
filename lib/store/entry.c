#include "store/entry.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"
#include "store/reach.h"

enum { RECORD_ROOM = 16384 };

static const char *name_of(struct braid_known_id *known, unsigned id, bool is_group)
{
	char record[RECORD_ROOM];
	struct passwd user, *found_user = nullptr;
	struct group group, *found_group = nullptr;

	if (known->name[0] && known->id == id)
		return known->name;
	known->id = id;
	if (is_group)
		getgrgid_r(id, &group, record, sizeof(record), &found_group);
	else
		getpwuid_r(id, &user, record, sizeof(record), &found_user);
	if (found_user || found_group)
		snprintf(known->name, sizeof(known->name), "%s",
			 is_group ? group.gr_name : user.pw_name);
	else
		snprintf(known->name, sizeof(known->name), "%u", id);
	return known->name;
}

static int access_of(const struct stat *st)
{
	int shift = st->st_uid == geteuid()				  ? 6
		    : st->st_gid == getegid() || group_member(st->st_gid) ? 3
									  : 0;

	return (int)(st->st_mode >> shift) & (R_OK | W_OK | X_OK);
}

int braid_describe(struct braid_describer *describer, struct braid_entry *entry, int dir_fd,
		   const char *name, const struct stat *st)
{
	*entry = (struct braid_entry){
		.name = name,
		.mode = st->st_mode,
		.has_permissions = true,
		.has_mtime = true,
		.size = (uint64_t)st->st_size,
		.mtime = st->st_mtim,
		.uid = st->st_uid,
		.gid = st->st_gid,
		.device = st->st_dev,
		.inode = st->st_ino,
		.links = st->st_nlink,
		.holes = braid_file_holes(st),
		.stamp = braid_file_stamp(st),
		.changed = st->st_ctime,
	};
	if (!describer->brief) {
		entry->owner = name_of(&describer->owner, st->st_uid, false);
		entry->group = name_of(&describer->group, st->st_gid, true);
		entry->access = access_of(st);
	}
	if (!S_ISLNK(st->st_mode))
		return 0;
	ssize_t len = readlinkat(dir_fd, name, describer->link, sizeof(describer->link) - 1);

	if (len < 0)
		return braid_errno();
	describer->link[len] = '\0';
	entry->link = describer->link;
	return 0;
}

void braid_describe_through(struct braid_describer *describer, struct braid_entry *entry,
			    const char *path)
{
	const struct braid_fence *fence = describer->fence;
	struct stat st;

	if (!entry->link || braid_reach_stat(fence, path, BRAID_THROUGH, &st) < 0)
		return;
	braid_describe(describer, entry, AT_FDCWD, entry->name, &st);
	entry->link = describer->link;
	if (!braid_fence_judges_links(fence))
		entry->resolved = realpath(path, describer->resolved); /* a pipe has no path */
	else if (braid_fence_locate(fence, path, BRAID_THROUGH, describer->resolved) == 0)
		entry->resolved = describer->resolved;
}

int braid_describe_path(struct braid_describer *describer, struct braid_entry *entry,
			const char *path)
{
	int fd = braid_reach_open(describer->fence, path, BRAID_MAY_SEE, O_PATH);
	struct stat st;

	/* A link may lie outside the fence, and lead in. */
	if (fd == -EACCES)
		fd = braid_reach_open(describer->fence, path, BRAID_THROUGH, O_PATH);
	if (fd < 0)
		return fd;
	int rc = fstat(fd, &st) < 0 ? braid_errno() : braid_describe(describer, entry, fd, "", &st);

	close(fd);
	entry->name = path;
	if (rc == 0)
		braid_describe_through(describer, entry, path);
	return rc;
}

static unsigned id_of(struct braid_known_id *known, const char *name, unsigned otherwise,
		      bool is_group)
{
	char record[RECORD_ROOM];
	struct passwd user, *found_user = nullptr;
	struct group group, *found_group = nullptr;

	if (!name)
		return otherwise;
	if (strcmp(known->name, name) != 0) {
		if (is_group)
			getgrnam_r(name, &group, record, sizeof(record), &found_group);
		else
			getpwnam_r(name, &user, record, sizeof(record), &found_user);
		known->id = found_user ? user.pw_uid : found_group ? group.gr_gid : UINT_MAX;
		snprintf(known->name, sizeof(known->name), "%s", name);
	}
	return known->id == UINT_MAX ? otherwise : known->id;
}

void braid_accounts_find(struct braid_accounts *accounts, const struct braid_entry *entry,
			 uid_t *uid, gid_t *gid)
{
	*uid = id_of(&accounts->owner, entry->owner, entry->uid, false);
	*gid = id_of(&accounts->group, entry->group, entry->gid, true);
}
