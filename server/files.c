/* Commands on names and attributes, and CKSM. */
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "path.h"
#include "store/file.h"
#include "store/partial.h"
#include "store/reach.h"
#include "store/scan.h"
#include "util.h"
#include "wire/ftp.h"
#include "wire/text.h"

#define UNKNOWN_ALGORITHM "Operation not supported with that algorithm; FEAT lists the known ones."

enum { CHANGE = BRAID_MAY_WRITE | BRAID_THROUGH };

static const struct braid_fence *fence_of(const struct session *session)
{
	return &session->login.fence;
}

/* Opens a path's directory, and does one thing to its last name. */
static int at_name(struct session *session, const char *path, unsigned need,
		   int (*act)(int dir_fd, const char *name, const void *arg), const void *arg)
{
	struct braid_spot spot;
	int rc = braid_reach_spot(fence_of(session), path, need, &spot);

	if (rc == 0)
		rc = act(spot.dir->fd, spot.name, arg);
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

static void changed(struct session *session, const char *path, int rc, const char *action)
{
	if (rc == 0)
		path_changed(session, path);
	reply_errno(session, rc, action);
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

	if (!path_from_arg(session, arg, BRAID_THROUGH, path))
		return;
	int fd = braid_reach_open(fence_of(session), path, BRAID_THROUGH, O_PATH | O_DIRECTORY);
	/* Where links are trusted, the fence may not know the directory by its real name. */
	char *real = fd < 0 || fchdir(fd) < 0	       ? NULL
		     : fence_of(session)->trusts_links ? strdup(path)
						       : getcwd(NULL, 0);
	int rc = fd < 0 ? fd : real ? 0 : braid_errno();

	if (real) {
		free(session->cwd);
		session->cwd = real;
	}
	if (fd >= 0)
		close(fd);
	reply_errno(session, rc, "enter the directory");
}

void command_cdup(struct session *session, const char *arg)
{
	command_cwd(session, "..");
}

/* Returns false after replying. */
static bool examine(struct session *session, const char *arg, struct stat *st)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, BRAID_THROUGH, path))
		return false;
	int rc = braid_reach_stat(fence_of(session), path, BRAID_THROUGH, st);

	if (rc < 0)
		reply_errno(session, rc, "examine the path");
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
	char path[PATH_MAX];

	if (!braid_ftp_scan_time(&arg, &times[1]) || !then_path(&arg))
		reply_line(session, 501, "Give the time as YYYYMMDDHHMMSS, and then the path.");
	else if (path_from_arg(session, arg, CHANGE, path))
		changed(session, path, at_name(session, path, CHANGE, set_times, times),
			"set the time");
}

void command_chmod(struct session *session, const char *arg)
{
	char path[PATH_MAX];
	uint64_t mode;

	if (!braid_scan_number(&arg, 8, ALLPERMS, &mode) || !then_path(&arg))
		reply_line(session, 501, "Give the mode in octal, and then the path.");
	else if (path_from_arg(session, arg, CHANGE, path))
		changed(session, path, braid_reach_chmod(fence_of(session), path, (mode_t)mode),
			"set the mode");
}

void command_chgrp(struct session *session, const char *arg)
{
	char name[LOGIN_NAME_MAX], path[PATH_MAX];
	size_t len = strcspn(arg, " ");

	snprintf(name, sizeof(name), "%.*s", (int)len, arg);
	arg += len;
	const struct group *group = getgrnam(name);
	uint64_t gid = group ? group->gr_gid : 0;

	if ((!group && !braid_parse_number(name, UINT32_MAX - 1, &gid)) || !then_path(&arg))
		reply_line(session, 501, "Give a known group, and then the path.");
	else if (path_from_arg(session, arg, CHANGE, path))
		changed(session, path,
			at_name(session, path, CHANGE, set_group, &(gid_t){ (gid_t)gid }),
			"set the group");
}

static int sum_file(struct session *session, const char *path, enum braid_algorithm algorithm,
		    uint64_t start, uint64_t len, char *text, struct braid_error *err)
{
	const struct file_digest *last = &session->digest;
	struct stat st;

	if (last->valid && algorithm == BRAID_CRC64 && start == 0 && len == INT64_MAX &&
	    braid_reach_stat(fence_of(session), path, BRAID_THROUGH, &st) == 0 &&
	    braid_file_same(&st, &last->file)) {
		braid_checksum_format_crc64(last->crc64, text);
		return 0;
	}
	int fd = braid_reach_file(fence_of(session), path, BRAID_MAY_READ, &st);

	if (fd < 0)
		return braid_file_error(err, fd, "open the file");
	session->checksum.bytes = 0;
	reply_markers_start(session, 113, &session->checksum.bytes,
			    session->checksum_marker_seconds);
	int rc = braid_file_error(
		err, braid_checksum_file(fd, algorithm, start, len, &session->checksum, text),
		"read the file");

	reply_markers_stop(session);
	if (rc == 0)
		rc = braid_file_check_unchanged(fd, &st, err);
	close(fd);
	return rc;
}

void command_cksm(struct session *session, const char *arg)
{
	size_t name_len = strcspn(arg, " ");
	enum braid_algorithm algorithm = braid_algorithm_find(arg, name_len);
	char path[PATH_MAX], text[BRAID_SUM_TEXT];
	struct braid_error err;
	uint64_t start, len;

	arg += name_len;
	if (algorithm == BRAID_ALGORITHMS)
		reply_line(session, 504, UNKNOWN_ALGORITHM);
	else if (!then_path(&arg) || !braid_ftp_scan_extent(&arg, &start, &len))
		reply_line(session, 501, "Use CKSM ALGORITHM OFFSET LENGTH PATH.");
	else if (path_resolve(session, arg, BRAID_MAY_READ | BRAID_THROUGH, path, &err) < 0 ||
		 sum_file(session, path, algorithm, start, len, text, &err) < 0)
		reply_error(session, &err);
	else
		reply_line(session, 213, "%s", text);
}

void command_scks(struct session *session, const char *arg)
{
	struct upload_terms *terms = &session->data.terms;
	size_t name_len = strcspn(arg, " ");
	char sum[BRAID_SUM_TEXT];

	terms->algorithm = braid_algorithm_find(arg, name_len);
	arg += name_len;
	*terms->sum = '\0';
	if (terms->algorithm == BRAID_ALGORITHMS) {
		reply_line(session, 504, UNKNOWN_ALGORITHM);
	} else if (then_path(&arg) && braid_checksum_normalize(terms->algorithm, arg, sum)) {
		stpcpy(terms->sum, sum);
		reply_line(session, 200, "OK.");
	} else {
		reply_line(session, 501, "Use SCKS ALGORITHM CHECKSUM.");
	}
}

void command_mkd(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		return;
	int rc = at_name(session, path, BRAID_MAY_WRITE, make_dir, NULL);

	if (rc < 0) {
		reply_errno(session, rc, "make the directory");
		return;
	}
	path_changed(session, path);
	reply_quoted(session, path, "created.");
}

void command_rmd(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		changed(session, path, at_name(session, path, BRAID_MAY_WRITE, remove_dir, NULL),
			"remove the directory");
}

/* The name's partial file goes with it; a client that gives up has no other way to remove it. */
void command_dele(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		return;
	int rc = at_name(session, path, BRAID_MAY_WRITE, remove_file, NULL);

	if (rc == 0)
		path_changed(session, path);
	if ((rc == 0 || rc == -ENOENT) && braid_partial_remove(fence_of(session), path))
		rc = 0;
	reply_errno(session, rc, "remove the file");
}

/* A client that has lost its 111 markers learns from this where to restart. */
void command_held(struct session *session, const char *arg)
{
	char path[PATH_MAX], text[BRAID_FTP_RANGES_TEXT];
	struct braid_ranges held;
	struct braid_error err;

	if (!path_from_arg(session, arg, CHANGE, path))
		return;
	if (braid_partial_held(fence_of(session), path, &held, &err) < 0)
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
	*slot = NULL;
}

void command_rnfr(struct session *session, const char *arg)
{
	char path[PATH_MAX];
	struct stat st;

	forget(&session->rename_from);
	if (!path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		return;
	int rc = braid_reach_stat(fence_of(session), path, BRAID_MAY_WRITE, &st);

	if (rc < 0)
		reply_errno(session, rc, "examine the path");
	else
		keep_first_half(session, &session->rename_from, path, "RNTO");
}

void command_rnto(struct session *session, const char *arg)
{
	char path[PATH_MAX];

	if (!session->rename_from)
		reply_line(session, 503, "Send RNFR first.");
	else if (path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		changed(session, path,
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
	else if (path_from_arg(session, arg, BRAID_MAY_WRITE, path))
		changed(session, path,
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
