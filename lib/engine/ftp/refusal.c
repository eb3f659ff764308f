/* The one place where a server's error becomes a reply. */
#include <stdio.h>
#include <string.h>

#include "engine/ftp/transfer.h"
#include "wire/ftp.h"

/* Codes and names are those of Globus, whose clients read them. gfal2 instead searches the text for
 * a few phrases, so a path, which could hold any words, is never echoed. The hint is the phrase
 * that gives gfal2 the nearest errno, where strerror does not. */
static const struct file_error {
	int code, reply;
	const char *name, *hint;
} file_errors[] = {
	{ ENOENT, 550, "PATH_NOT_FOUND", "" },
	{ EACCES, 550, "PERMISSION_DENIED", "" },
	{ EPERM, 550, "PERMISSION_DENIED", " (Permission denied)" },
	{ EROFS, 550, "PERMISSION_DENIED", " (Permission denied)" },
	{ ENOTDIR, 550, "NOT_A_DIRECTORY", "" },
	{ EISDIR, 550, "IS_A_DIRECTORY", "" },
	{ EEXIST, 553, "PATH_EXISTS", "" },
	{ ENOSPC, 552, "NO_SPACE_LEFT", " (or disk quota exceeded)" },
	{ EDQUOT, 552, "QUOTA_EXCEEDED", "" },
	{ 0, 451, "INTERNAL_ERROR", "" },
};

int refusal_for(const struct braid_error *err, int reply_code, char text[REFUSAL_TEXT])
{
	const struct file_error *kind = file_errors;
	bool wrong = err->fault == BRAID_FAULT_INTEGRITY;
	char cause[sizeof(err->text)];

	stpcpy(cause, err->text);
	for (char *end = cause; (end = strpbrk(end, "\r\n"));)
		*end = '?';
	if (wrong && reply_code) {
		snprintf(text, REFUSAL_TEXT,
			 "GlobusError: v=1 c=INCORRECT_CHECKSUM\nGridFTP-Reason: %s\nEnd.", cause);
		return reply_code;
	}
	if (reply_code || err->fault != BRAID_FAULT_FILES) {
		snprintf(text, REFUSAL_TEXT, "%s%s", wrong ? BRAID_FTP_INTEGRITY : "", cause);
		return reply_code ? reply_code : wrong ? 451 : 426;
	}
	while (kind->code && kind->code != err->code)
		kind++;
	snprintf(text, REFUSAL_TEXT,
		 "GlobusError: v=1 c=%s\nGridFTP-Errno: %d\nGridFTP-Reason: %s\n"
		 "GridFTP-Error-String: %s%s\nEnd.",
		 kind->name, err->code, cause, strerrordesc_np(err->code), kind->hint);
	return kind->reply;
}
