/* A transfer command: what the server asks of lib/engine, and what it is told in return. */
#include <string.h>
#include <unistd.h>

#include "dsi.h"
#include "engine/worker.h"
#include "util.h"

/* The server ends a session that it has not heard from for five minutes. */
enum { ALIVE_MS = 10000 };

static void tell(struct errand *errand, globus_gfs_event_info_t event)
{
	globus_gridftp_server_operation_event(errand->op, GLOBUS_SUCCESS, &event);
}

static void tell_bytes(void *arg)
{
	struct errand *errand = arg;
	uint64_t before = errand->reported,
		 moved = errand->reported = errand->transfer.channel.moved;

	tell(errand,
	     (globus_gfs_event_info_t){ .type = GLOBUS_GFS_EVENT_BYTES_RECVD,
					.recvd_bytes = (globus_off_t)(moved - MIN(moved, before)),
					.node_count = (int)errand->transfer.streams });
}

static void tell_alive(void *arg)
{
	globus_gridftp_server_update_bytes_recvd(((struct errand *)arg)->op, 0);
}

static bool owes_start(const struct errand *errand)
{
	return (errand->opened && !errand->announced) ||
	       (errand->transfer.began && !errand->told_connected);
}

static void tell_start(void *arg)
{
	struct errand *errand = arg;

	if (errand->opened && !errand->announced) {
		errand->announced = true;
		globus_gridftp_server_begin_transfer(errand->op,
						     GLOBUS_GFS_EVENT_TRANSFER_ABORT |
							     GLOBUS_GFS_EVENT_TRANSFER_COMPLETE |
							     GLOBUS_GFS_EVENT_BYTES_RECVD,
						     errand);
	}
	if (errand->transfer.began && !errand->told_connected) {
		errand->told_connected = true;
		tell(errand,
		     (globus_gfs_event_info_t){ .type = GLOBUS_GFS_EVENT_TRANSFER_CONNECTED });
	}
}

static void tell_stored(void *arg)
{
	struct errand *errand = arg;
	globus_gfs_event_info_t event = { .type = GLOBUS_GFS_EVENT_RANGES_RECVD };

	globus_range_list_init(&event.recvd_ranges);
	for (const struct braid_range *range = errand->news.items;
	     range < errand->news.items + errand->news.count; range++)
		globus_range_list_insert(event.recvd_ranges, (globus_off_t)range->start,
					 (globus_off_t)(range->end - range->start));
	tell(errand, event);
	globus_range_list_destroy(event.recvd_ranges);
	braid_ranges_dispose(&errand->news);
}

static void ask(struct transfer *transfer, void (*call)(void *arg))
{
	struct errand *errand = (struct errand *)transfer;

	bridge_call(&errand->session->bridge, call, errand);
}

static bool abandoned(struct transfer *transfer)
{
	struct errand *errand = (struct errand *)transfer;
	/* A server that was forked for one connection has it there, and is slower to see it close.
	 */
	struct pollfd control = { .fd = STDIN_FILENO, .events = POLLRDHUP };

	if (owes_start(errand))
		ask(transfer, tell_start);
	if (errand->news.count > 0)
		ask(transfer, tell_stored);
	if (atomic_exchange(&errand->marker_due, false))
		ask(transfer, tell_bytes);
	if (braid_now_ms() - errand->alive_ms > ALIVE_MS) {
		ask(transfer, tell_alive);
		errand->alive_ms = braid_now_ms();
	}
	return errand->aborted || (errand->session->has_control && poll(&control, 1, 0) > 0);
}

/* Each call of the server costs about as much as a small file. So what can wait goes along with the
 * next, or with the next look at whether the transfer is abandoned. */
static void opened(struct transfer *transfer)
{
	((struct errand *)transfer)->opened = true;
	if (!transfer->port->link)
		ask(transfer, tell_start);
}

static void stored(struct transfer *transfer, const struct braid_ranges *news)
{
	braid_ranges_merge(&((struct errand *)transfer)->news, news);
}

static void errand_free(struct errand *errand)
{
	transfer_dispose(&errand->transfer);
	braid_ranges_dispose(&errand->news);
	free(errand);
}

/* The server's transfer log has no address for a channel that is not its own. */
static void log_peer(const struct errand *errand)
{
	const struct transfer *transfer = &errand->transfer;
	char text[BRAID_ADDRESS_TEXT];

	if (transfer->began)
		globus_gfs_log_message(
			GLOBUS_GFS_LOG_INFO, "braid: %ju bytes %s %s on %u streams\n",
			(uintmax_t)transfer->channel.moved,
			transfer->config.sending ? "to" : "from",
			braid_address_format_host(&transfer->peer, text), transfer->streams);
}

static void conclude(void *arg)
{
	struct errand *errand = arg;
	struct transfer *transfer = &errand->transfer;
	char text[REFUSAL_TEXT];
	globus_gfs_finished_info_t reply = { .type = GLOBUS_GFS_OP_TRANSFER };
	globus_result_t result = errand->rc < 0 ? result_of(&transfer->err) : GLOBUS_SUCCESS;

	tell_start(errand);
	/* If so, the server frees the errand, perhaps before this returns. */
	bool announced = errand->announced;

	log_peer(errand);
	if (errand->rc < 0) {
		reply.code = refusal_for(&transfer->err, transfer->reply_code, text);
		reply.msg = text;
	}
	if (announced && errand->news.count > 0)
		tell_stored(errand);
	if (announced)
		tell_bytes(errand);
	/* Or else the server would die of the next transfer command. */
	if (announced && errand->rc < 0)
		tell(errand, (globus_gfs_event_info_t){ .type = GLOBUS_GFS_EVENT_DISCONNECTED,
							.data_arg = errand->channel->key });
	globus_gridftp_server_operation_finished(errand->op, result, &reply);
	if (!announced)
		errand_free(errand);
}

static void *work(void *arg)
{
	struct session *session = arg;

	for (;;) {
		if (sem_wait(&session->errand_due) < 0)
			continue;
		struct errand *errand = session->errand;

		if (!errand)
			return nullptr;
		errand->rc = errand->run(errand);
		transfer_settle(&errand->transfer, errand->rc);
		bridge_call_last(&session->bridge, conclude, errand);
	}
}

static int hand_over(struct session *session, struct errand *errand)
{
	int rc = session->thread ? 0 : braid_thread_start(&session->thread, work, session);

	if (rc < 0)
		return rc;
	bridge_open(&session->bridge);
	session->errand = errand;
	return sem_post(&session->errand_due);
}

void errand_end_all(struct session *session)
{
	session->errand = nullptr;
	sem_post(&session->errand_due);
	if (session->thread)
		pthread_join(session->thread, nullptr);
}

/* A server with threads holds a lock here that any answer would need. */
void errand_event(globus_gfs_event_info_t *event, void *session)
{
	struct errand *errand = event->event_arg;

	if (event->type == GLOBUS_GFS_EVENT_TRANSFER_ABORT)
		errand->aborted = true;
	else if (event->type == GLOBUS_GFS_EVENT_BYTES_RECVD)
		errand->marker_due = true;
	else if (event->type == GLOBUS_GFS_EVENT_TRANSFER_COMPLETE)
		errand_free(errand);
}

/* The server gives the ranges that are still to move, and the engine wants the others. */
static int read_restart(struct errand *errand, globus_range_list_t wanted)
{
	globus_off_t start, len, end = 0;
	int rc = 0;

	for (int i = 0; wanted && rc == 0 && end >= 0 && i < globus_range_list_size(wanted); i++) {
		globus_range_list_at(wanted, i, &start, &len);
		rc = braid_ranges_add(&errand->transfer.restart, (uint64_t)end, (uint64_t)start);
		end = len < 0 ? -1 : start + len;
	}
	return braid_file_error(&errand->transfer.err, rc, "restart");
}

typedef int prepare_fn(struct errand *errand, const globus_gfs_transfer_info_t *info);

static void start(globus_gfs_operation_t op, const globus_gfs_transfer_info_t *info,
		  struct session *session, bool sending, prepare_fn *prepare)
{
	static const struct transfer_host host = { abandoned, opened, nullptr, stored, nullptr };
	struct channel *channel = info->data_arg;
	struct errand *errand = malloc(sizeof(*errand));

	if (!errand) {
		globus_gridftp_server_finished_transfer(op, GlobusGFSErrorGeneric("out of memory"));
		return;
	}
	*errand = (struct errand){ .transfer = { .host = &host,
						 .port = &channel->port,
						 .config = channel->config,
						 .ascii = channel->ascii,
						 .checkpoint_seconds = TRANSFER_MARKER_SECONDS },
				   .session = session,
				   .channel = channel,
				   .op = op,
				   .start = (uint64_t)MAX(info->partial_offset, 0),
				   .alive_ms = braid_now_ms() };
	struct transfer *transfer = &errand->transfer;

	transfer->config.sending = sending;
	transfer->config.policy = session->settings.policy;
	transfer->config.congestion = session->settings.congestion;
	transfer->config.controls = &session->controls;
	transfer->config.pace = sending ? &session->pace : nullptr;
	transfer->config.share = sending ? &session->share : nullptr;
	int rc = snprintf(transfer->path, PATH_MAX, "%s", info->pathname) < PATH_MAX
			 ? read_restart(errand, info->list_type ? nullptr : info->range_list)
			 : braid_file_error(&transfer->err, -ENAMETOOLONG, "use the path");

	if (rc == 0)
		rc = transfer_check(transfer);
	if (rc == 0)
		rc = prepare(errand, info);
	if (rc == 0)
		rc = braid_file_error(&transfer->err, hand_over(session, errand),
				      "start the transfer");
	if (rc == 0)
		return;
	errand->rc = rc;
	transfer_settle(transfer, rc);
	conclude(errand);
}

static int send_file(struct errand *errand)
{
	return transfer_send(&errand->transfer, errand->start, errand->len);
}

static int prepare_download(struct errand *errand, const globus_gfs_transfer_info_t *info)
{
	errand->run = send_file;
	errand->len = info->partial_length < 0 ? INT64_MAX : (uint64_t)info->partial_length;
	return 0;
}

static int store_file(struct errand *errand)
{
	int rc = transfer_store(&errand->transfer, &errand->terms);

	braid_flush_run(&errand->pending);
	return rc;
}

static int prepare_upload(struct errand *errand, const globus_gfs_transfer_info_t *info)
{
	struct upload_terms *terms = &errand->terms;
	const char *algorithm = info->expected_checksum_alg;
	bool restarts = errand->transfer.restart.count > 0;

	errand->run = store_file;
	errand->mtime.tv_sec = -1;
	globus_gridftp_server_get_recv_modification_time(errand->op, &errand->mtime.tv_sec);
	*terms = (struct upload_terms){
		.aim = info->truncate || (restarts && errand->start == 0) ? UPLOAD_REPLACE
									  : UPLOAD_AT_OFFSET,
		.offset = errand->start,
		.announced_size = (uint64_t)MAX(info->alloc_size, 0),
		.file_mode = errand->session->file_mode,
		.ordered = errand->session->settings.ordered,
		.pending = &errand->pending,
		.mtime = errand->mtime.tv_sec >= 0 ? &errand->mtime : nullptr,
	};
	if (!info->expected_checksum || !algorithm)
		return 0;
	terms->algorithm = braid_algorithm_find(algorithm, strlen(algorithm));
	return terms->algorithm < BRAID_ALGORITHMS &&
			       braid_checksum_normalize(terms->algorithm, info->expected_checksum,
							terms->sum)
		       ? 0
		       : transfer_refuse(&errand->transfer, 504,
					 "The checksum of SCKS is not understood.");
}

static int prepare_listing(struct errand *errand, const globus_gfs_transfer_info_t *info)
{
	errand->run = listing_send;
	errand->info = info;
	return 0;
}

void errand_send(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session)
{
	start(op, info, session, true, prepare_download);
}

void errand_receive(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session)
{
	start(op, info, session, false, prepare_upload);
}

void errand_list(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session)
{
	start(op, info, session, true, prepare_listing);
}
