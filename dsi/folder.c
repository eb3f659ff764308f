/* A directory's entries in the server's form, as its file DSI gives them, a page at a time. */
#include <string.h>
#include <unistd.h>

#include "dsi.h"
#include "store/partial.h"

static int is_shown(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && !braid_partial_is_name(entry->d_name);
}

bool folder_open(struct folder *folder, const char *path, bool links_as_such)
{
	folder->path = path;
	folder->links_as_such = links_as_such;
	folder->next = 0;
	folder->count = scandir(path, &folder->names, is_shown, alphasort);
	if (folder->count >= 0)
		return true;
	folder->count = 0;
	return false;
}

/* Returns false for a link that is left out. */
static bool describe_link(const struct folder *folder, const char *path, struct stat *st,
			  globus_gfs_stat_t *entry)
{
	char target[PATH_MAX] = "";
	struct stat beyond;
	bool leads = stat(path, &beyond) == 0;

	if (!leads && !folder->links_as_such)
		return false;
	if (!leads || !realpath(path, target)) {
		memset(target, 0, sizeof(target));
		if (readlink(path, target, sizeof(target) - 1) < 0)
			return false;
		entry->error = GLOBUS_GRIDFTP_SERVER_CONTROL_STAT_INVALIDLINK;
	}
	entry->link_mode = leads ? (int)beyond.st_mode : 0;
	entry->symlink_target = strdup(target);
	if (!folder->links_as_such)
		*st = beyond;
	return true;
}

/* The entry borrows the name. */
static void add(struct folder *folder, char *name)
{
	globus_gfs_stat_t entry = { .name = name };
	char path[PATH_MAX + NAME_MAX + 1];
	struct stat st;

	snprintf(path, sizeof(path), "%s/%s", folder->path, name);
	if (lstat(path, &st) < 0 ||
	    (S_ISLNK(st.st_mode) && !describe_link(folder, path, &st, &entry)))
		return;
	entry.mode = (int)st.st_mode;
	entry.nlink = (int)st.st_nlink;
	entry.uid = st.st_uid;
	entry.gid = st.st_gid;
	entry.size = st.st_size;
	entry.mtime = st.st_mtime;
	entry.atime = st.st_atime;
	entry.ctime = st.st_ctime;
	entry.dev = (int)st.st_dev;
	entry.ino = (int)st.st_ino;
	folder->page[folder->page_len++] = entry;
}

static void clear_page(struct folder *folder)
{
	while (folder->page_len)
		free(folder->page[--folder->page_len].symlink_target);
}

void folder_turn(struct folder *folder)
{
	static char itself[] = ".";

	clear_page(folder);
	add(folder, itself);
	if (folder->page_len == 0)
		folder->page[folder->page_len++] =
			(globus_gfs_stat_t){ .name = itself, .mode = S_IFDIR };
	folder->page[0].nlink = folder->count + 1; /* which MLSD shows as X.count */
	while (folder->next < folder->count && folder->page_len < FOLDER_PAGE)
		add(folder, folder->names[folder->next++]->d_name);
}

void folder_close(struct folder *folder)
{
	clear_page(folder);
	while (folder->count)
		free(folder->names[--folder->count]);
	free(folder->names);
	folder->names = nullptr;
	folder->next = 0;
}
