/* CKSM and SCKS. */
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "path.h"
#include "store/file.h"
#include "store/reach.h"
#include "wire/ftp.h"
#include "wire/text.h"

#define UNKNOWN_ALGORITHM "Operation not supported with that algorithm; FEAT lists the known ones."

enum { NEED = BRAID_MAY_READ | BRAID_THROUGH };

static int sum_file(struct session *session, const char *path, enum braid_algorithm algorithm,
		    uint64_t start, uint64_t len, char *text, struct braid_error *err)
{
	const struct file_digest *last = &session->digest;
	struct stat st;

	if (last->valid && algorithm == BRAID_CRC64 && start == 0 && len == INT64_MAX &&
	    braid_reach_stat(&session->login.fence, path, NEED, &st) == 0 &&
	    braid_file_same(&st, &last->file)) {
		braid_checksum_format_crc64(last->crc64, text);
		return 0;
	}
	int fd = braid_reach_file(&session->login.fence, path, NEED, &st);

	if (fd < 0)
		return path_explain(session, path, NEED, braid_file_error(err, fd, "open the file"),
				    err);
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
	else if (!braid_scan_word(&arg, " ") || !braid_ftp_scan_extent(&arg, &start, &len))
		reply_line(session, 501, "Use CKSM ALGORITHM OFFSET LENGTH PATH.");
	else if (path_expand(session, arg, path, &err) < 0 ||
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
	} else if (braid_scan_word(&arg, " ") && *arg &&
		   braid_checksum_normalize(terms->algorithm, arg, sum)) {
		stpcpy(terms->sum, sum);
		reply_line(session, 200, "OK.");
	} else {
		reply_line(session, 501, "Use SCKS ALGORITHM CHECKSUM.");
	}
}
