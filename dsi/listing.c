/* Listings. Their entries pass through the server, which leaves out what its rules hide.
 *
 * Each page is a request of its own. The file DSI answers one request in parts, and in a
 * server 13.24 with threads the last part can overtake the others and free what they use. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "dsi.h"
#include "store/spool.h"
#include "util.h"
#include "wire/ftp.h"

/* The server exports this, but no installed header has it. */
typedef void request_stat_fn(void *ipc, void *session, int id, globus_gfs_stat_info_t *info,
			     void (*done)(globus_gfs_finished_info_t *reply, void *arg), void *arg);

struct listing {
	struct errand *errand;
	request_stat_fn *request_stat;
	globus_gfs_stat_info_t request;
	char path[PATH_MAX];
	char *below; /* MLSR: the directory that is being read, unless it is the top one */

	struct folder folder;
	bool turned; /* this is not its first page */
	sem_t answered;
	struct braid_spool lines, waiting;
	struct braid_error err;
	uint64_t position; /* in lines */
};

static bool is_dots(const char *name)
{
	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static int take_entry(struct listing *listing, globus_gfs_stat_t *entry)
{
	const globus_gfs_transfer_info_t *info = listing->errand->info;
	const char *below = listing->below;
	char path[PATH_MAX + NAME_MAX + 1];
	globus_byte_t *line = nullptr;
	globus_size_t len = 0;

	if (info->list_depth && is_dots(entry->name) && (below || entry->name[1]))
		return 0;
	if (globus_gridftp_server_control_list_buffer_alloc(info->list_type, getuid(), below, entry,
							    1, &line, &len) != GLOBUS_SUCCESS)
		return braid_no_memory(&listing->err);
	int rc = len ? braid_spool_append(&listing->lines, line, len, &listing->err) : 0;

	globus_gridftp_server_control_list_buffer_free(line);
	if (rc < 0 || !info->list_depth || !S_ISDIR((mode_t)entry->mode) || is_dots(entry->name))
		return rc;
	snprintf(path, sizeof(path), "%s%s%s", below ? below : "", below ? "/" : "", entry->name);
	return braid_spool_append(&listing->waiting, path, strlen(path) + 1, &listing->err);
}

static void take_entries(globus_gfs_finished_info_t *reply, void *arg)
{
	struct listing *listing = arg;

	if (reply->result != GLOBUS_SUCCESS) {
		char *cause = globus_error_print_friendly(globus_error_peek(reply->result));
		int code = cause ? braid_ftp_reply_errno(cause) : 0;

		braid_file_error(&listing->err, code ? -code : -EACCES, "list the path");
		free(cause);
	}
	for (int i = listing->turned; i < reply->info.stat.stat_count && !listing->err.fault; i++)
		take_entry(listing, &reply->info.stat.stat_array[i]);
	if (reply->code != 100)
		sem_post(&listing->answered);
}

bool listing_answer(struct session *session, globus_gfs_operation_t op,
		    const globus_gfs_stat_info_t *request)
{
	struct listing *listing = session->listing;

	if (!listing || request != &listing->request || listing->folder.page_len == 0)
		return false;
	globus_gridftp_server_finished_stat(op, GLOBUS_SUCCESS, listing->folder.page,
					    listing->folder.page_len);
	return true;
}

static void request_now(void *arg)
{
	struct listing *listing = arg;
	void *servers_own = listing->errand->session->started.info.session.session_arg;

	listing->request_stat(nullptr, servers_own, 0, &listing->request, take_entries, listing);
}

static void request(struct listing *listing)
{
	struct session *session = listing->errand->session;

	session->listing = listing;
	bridge_call(&session->bridge, request_now, listing);
	while (sem_wait(&listing->answered) < 0)
		continue;
	session->listing = nullptr;
}

/* The file DSI describes what is not a directory, and says why one cannot be read. */
static void begin_path(struct listing *listing)
{
	const char *below = listing->below;
	bool deep = listing->errand->info->list_depth != 0;
	struct stat st;

	folder_close(&listing->folder);
	if (snprintf(listing->path, PATH_MAX, "%s%s%s", listing->errand->transfer.path,
		     below ? "/" : "", below ? below : "") >= PATH_MAX) {
		braid_file_error(&listing->err, -ENAMETOOLONG, "list the path");
		return;
	}
	listing->request =
		(globus_gfs_stat_info_t){ .pathname = listing->path, .use_symlink_info = deep };
	listing->turned = false;
	if (!(deep && lstat(listing->path, &st) == 0 && S_ISLNK(st.st_mode)) &&
	    folder_open(&listing->folder, listing->path, deep))
		folder_turn(&listing->folder);
	request(listing);
}

/* Returns whether there is a line to take. */
static bool await_line(struct listing *listing)
{
	while (!listing->err.fault && listing->position == listing->lines.size) {
		void *next;

		braid_spool_dispose(&listing->lines);
		listing->position = 0;
		if (listing->folder.next < listing->folder.count) {
			folder_turn(&listing->folder);
			listing->turned = true;
			request(listing);
			continue;
		}
		if (braid_spool_pop(&listing->waiting, &next, &listing->err) <= 0)
			return false;
		free(listing->below);
		listing->below = next;
		begin_path(listing);
	}
	return !listing->err.fault;
}

static ssize_t fill(void *arg, void *data, size_t size, struct braid_error *err)
{
	struct listing *listing = arg;
	size_t used = 0;

	for (int len = await_line(listing); len > 0; used += (size_t)MAX(len, 0)) {
		uint64_t position = listing->position;
		void *line = nullptr;

		len = braid_spool_next(&listing->lines, &position, &line, &listing->err);
		if (len > 0 && (size_t)len <= size - used) {
			memcpy((char *)data + used, line, (size_t)len);
			listing->position = position;
		} else {
			len = 0;
		}
		free(line);
	}
	if (listing->err.fault)
		*err = listing->err;
	return listing->err.fault ? -err->code : (ssize_t)used;
}

int listing_send(struct errand *errand)
{
	struct transfer *transfer = &errand->transfer;
	struct listing listing = {
		.errand = errand,
		.request_stat =
			(request_stat_fn *)dlsym(RTLD_DEFAULT, "globus_i_gfs_data_request_stat"),
	};

	if (!listing.request_stat ||
	    errand->info->traversal_options & GLOBUS_GFS_TRAVERSAL_FOLLOW_SYMLINKS)
		return transfer_refuse(transfer, 504,
				       "Operation not supported: this kind of listing.");
	transfer->channel.fill = fill;
	transfer->channel.arg = &listing;
	sem_init(&listing.answered, 0, 0);
	begin_path(&listing);
	await_line(&listing);
	transfer->err = listing.err;
	int rc = transfer->err.fault ? -transfer->err.code : transfer_run(transfer);

	folder_close(&listing.folder);
	braid_spool_dispose(&listing.lines);
	braid_spool_dispose(&listing.waiting);
	free(listing.below);
	transfer->channel.arg = nullptr;
	return rc;
}
