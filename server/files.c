/* Commands on names and attributes. */
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "path.h"
#include "store/partial.h"
#include "store/reach.h"
#include "store/scan.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

enum { CHANGE = BRAID_MAY_WRITE | BRAID_THROUGH };

static const struct braid_fence *fence_of(const struct session *session)
{
	return &session->login.fence;
}

typedef int act_fn(int dir_fd, const char *name, const void *value);

/* Opens a path's directory, and does one thing to its last name. */
static int at_name(struct session *session, const char *path, unsigned need, act_fn *act,
		   const void *value)
{
	struct braid_spot spot;
	int rc = braid_reach_spot(fence_of(session), path, need, &spot);

	if (rc == 0)
		rc = act(spot.dir->fd, spot.name, value);
	braid_dir_release(spot.dir);
	return rc;
}

static int set_times(int dir_fd, const char *name, const void *times)
{
	return braid_checked(utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW));
}

static int set_group(int dir_fd, const char *name, const void *gid)
{
	return braid_checked(
		fchownat(dir_fd, name, (uid_t)-1, *(const gid_t *)gid, AT_SYMLINK_NOFOLLOW));
}

static int make_dir(int dir_fd, const char *name, const void *unused)
{
	return braid_checked(mkdirat(dir_fd, name, ACCESSPERMS));
}

static int remove_dir(int dir_fd, const char *name, const void *unused)
{
	return braid_remove_dir(dir_fd, name);
}

static int remove_file(int dir_fd, const char *name, const void *unused)
{
	return braid_checked(unlinkat(dir_fd, name, 0));
}

static int make_link(int dir_fd, const char *name, const void *text)
{
	return braid_checked(symlinkat(text, dir_fd, name));
}

static void changed(struct session *session, const char *path, unsigned need, int rc,
		    const char *action)
{
	if (rc == 0)
		path_changed(session, path);
	path_reply(session, path, need, rc, action);
}

/* The whole of a command that does one thing to the name in its argument. */
static void change(struct session *session, const char *arg, unsigned need, act_fn *act,
		   const void *value, const char *action)
{
	char path[PATH_MAX];

	if (path_from_arg(session, arg, path))
		changed(session, path, need, at_name(session, path, need, act, value), action);
}

/* RFC 959 doubles a quote within the path. */
static void reply_quoted(struct session *session, const char *path, const char *remark)
{
	char quoted[2 * PATH_MAX], *out = quoted;

	for (; *path; path++) {
		if (*path == '"')
			*out++ = '"';
		*out++ = *path;
	}
	*out = '\0';
	reply_line(session, 257, "\"%s\" %s", quoted, remark);
}

void command_pwd(struct session *session, const char *arg)
{
	reply_quoted(session, session->cwd ? session->cwd : session->login.home,
		     "is the current directory.");
}

void command_cwd(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, path))
		return;
	int fd = braid_reach_open(fence_of(session), path, BRAID_THROUGH, O_PATH | O_DIRECTORY);
	/* Where links are trusted, the fence may not know the directory by its real name. */
	char *real = fd < 0 || fchdir(fd) < 0	       ? nullptr
		     : fence_of(session)->trusts_links ? strdup(path)
						       : getcwd(nullptr, 0);
	int rc = fd < 0 ? fd : real ? 0 : braid_errno();

	if (real) {
		free(session->cwd);
		session->cwd = real;
	}
	if (fd >= 0)
		close(fd);
	path_reply(session, path, BRAID_THROUGH, rc, "enter the directory");
}

void command_cdup(struct session *session, const char *arg)
{
	command_cwd(session, "..");
}

/* Returns false after replying. */
static bool examine(struct session *session, const char *arg, struct stat *st)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, path))
		return false;
	int rc = braid_reach_stat(fence_of(session), path, BRAID_THROUGH, st);

	if (rc < 0)
		path_reply(session, path, BRAID_THROUGH, rc, "examine the path");
	return rc == 0;
}

void command_size(struct session *session, const char *arg)
{
	struct stat st;

	if (examine(session, arg, &st))
		reply_line(session, 213, "%jd", (intmax_t)st.st_size);
}

void command_mdtm(struct session *session, const char *arg)
{
	char text[BRAID_FTP_TIME_SIZE];
	struct stat st;

	if (!examine(session, arg, &st))
		return;
	braid_ftp_format_time(text, st.st_mtime);
	reply_line(session, 213, "%s", text);
}

/* Moves past the blank between an argument and the path that follows it. */
static bool then_path(const char **arg)
{
	return braid_scan_word(arg, " ") && **arg;
}

void command_mfmt(struct session *session, const char *arg)
{
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT } };

	if (!braid_ftp_scan_time(&arg, &times[1]) || !then_path(&arg))
		reply_line(session, 501, "Give the time as YYYYMMDDHHMMSS, and then the path.");
	else
		change(session, arg, CHANGE, set_times, times, "set the time");
}

void command_chmod(struct session *session, const char *arg)
{
	char path[PATH_MAX];
	uint64_t mode;

	if (!braid_scan_number(&arg, 8, ALLPERMS, &mode) || !then_path(&arg))
		reply_line(session, 501, "Give the mode in octal, and then the path.");
	else if (path_from_arg(session, arg, path))
		changed(session, path, CHANGE,
			braid_reach_chmod(fence_of(session), path, (mode_t)mode), "set the mode");
}

void command_chgrp(struct session *session, const char *arg)
{
	char name[LOGIN_NAME_MAX];
	size_t len = strcspn(arg, " ");

	snprintf(name, sizeof(name), "%.*s", (int)len, arg);
	arg += len;
	const struct group *group = getgrnam(name);
	uint64_t gid = group ? group->gr_gid : 0;

	if ((!group && !braid_parse_number(name, UINT32_MAX - 1, &gid)) || !then_path(&arg))
		reply_line(session, 501, "Give a known group, and then the path.");
	else
		change(session, arg, CHANGE, set_group, &(gid_t){ (gid_t)gid }, "set the group");
}

void command_mkd(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, path))
		return;
	int rc = at_name(session, path, BRAID_MAY_WRITE, make_dir, nullptr);

	if (rc < 0) {
		path_reply(session, path, BRAID_MAY_WRITE, rc, "make the directory");
		return;
	}
	path_changed(session, path);
	reply_quoted(session, path, "created.");
}

void command_rmd(struct session *session, const char *arg)
{
	change(session, arg, BRAID_MAY_WRITE, remove_dir, nullptr, "remove the directory");
}

/* The name's partial file goes with it; a client that gives up has no other way to remove it. */
void command_dele(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, path))
		return;
	int rc = at_name(session, path, BRAID_MAY_WRITE, remove_file, nullptr);

	if (rc == 0)
		path_changed(session, path);
	if ((rc == 0 || rc == -ENOENT) && braid_partial_remove(fence_of(session), path))
		rc = 0;
	path_reply(session, path, BRAID_MAY_WRITE, rc, "remove the file");
}

/* A client that has lost its 111 markers learns from this where to restart. */
void command_held(struct session *session, const char *arg)
{
	char path[PATH_MAX], text[BRAID_FTP_RANGES_TEXT];
	struct braid_ranges held;
	struct braid_error err;

	if (!path_from_arg(session, arg, path))
		return;
	int rc = braid_partial_held(fence_of(session), path, &held, &err);

	if (path_explain(session, path, CHANGE, rc, &err) < 0)
		reply_error(session, &err);
	else
		reply_line(session, 213, "%s",
			   braid_ftp_format_ranges(text, held.items, held.count));
	braid_ranges_dispose(&held);
}

static void keep_first_half(struct session *session, char **slot, const char *text,
			    const char *second)
{
	*slot = strdup(text);
	if (*slot)
		reply_line(session, 350, "OK. Send %s.", second);
	else
		reply_errno(session, -ENOMEM, "go on");
}

static void forget(char **slot)
{
	free(*slot);
	*slot = nullptr;
}

void command_rnfr(struct session *session, const char *arg)
{
	char path[PATH_MAX];
	struct stat st;

	forget(&session->rename_from);
	if (!path_from_arg(session, arg, path))
		return;
	int rc = braid_reach_stat(fence_of(session), path, BRAID_MAY_WRITE, &st);

	if (rc < 0)
		path_reply(session, path, BRAID_MAY_WRITE, rc, "examine the path");
	else
		keep_first_half(session, &session->rename_from, path, "RNTO");
}

void command_rnto(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!session->rename_from)
		reply_line(session, 503, "Send RNFR first.");
	else if (path_from_arg(session, arg, path))
		changed(session, path, BRAID_MAY_WRITE,
			braid_reach_rename(fence_of(session), session->rename_from, path,
					   session->staged),
			"rename");
	forget(&session->rename_from);
}

/* Unlike Globus, which needs an existing path and makes it absolute, this takes the text as is. */
void command_symlinkfrom(struct session *session, const char *arg)
{
	forget(&session->link_text);
	keep_first_half(session, &session->link_text, arg, "SITE SYMLINKTO");
}

void command_symlinkto(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!session->link_text)
		reply_line(session, 503, "Send SITE SYMLINKFROM first.");
	else if (path_from_arg(session, arg, path))
		changed(session, path, BRAID_MAY_WRITE,
			braid_fence_check_link(fence_of(session), path) < 0
				? -EACCES
				: at_name(session, path, BRAID_MAY_WRITE, make_link,
					  session->link_text),
			"make the link");
	forget(&session->link_text);
}

void command_sync(struct session *session, const char *arg)
{
	reply_errno(session, braid_flush_run(&session->pending), "flush the files");
}
