/* braid's data path inside globus-gridftp-server. The server keeps the control channel, its access
 * rules and its logs, and its file DSI keeps the commands that move no data. */
#pragma once
#include <dirent.h>
#include <globus_gridftp_server.h>
#include <globus_xio.h>
#include <semaphore.h>

#include "engine/ftp/transfer.h"
#include "engine/share.h"
#include "gsi/names.h"

/* From '-dsi braid:OPTIONS' and SITE BRAID. */
struct settings {
	enum braid_policy policy;
	struct braid_congestion congestion;
	bool ordered, mptcp;
	union braid_address paths[BRAID_PATHS_MAX];
	unsigned path_count;
};

/* Takes "name=value,...". Only the site may name addresses. */
int settings_parse(struct settings *settings, const char *text, bool by_site,
		   struct braid_error *err);

/* Unless it was started with threads, the server must be called only from its own loop. Any other
 * thread asks that loop through a bridge. */
struct bridge {
	globus_xio_handle_t handle;
	int pipe[2];
	globus_byte_t bell;
	void (*call)(void *arg);
	void *arg;
	bool last;
	sem_t done;
};

int bridge_init(struct bridge *bridge, struct braid_error *err);
void bridge_dispose(struct bridge *bridge);
/* On the server's loop: from now on it takes calls, up to a last one. */
void bridge_open(struct bridge *bridge);
/* On one other thread. The first waits until the call has run. */
void bridge_call(struct bridge *bridge, void (*call)(void *arg), void *arg);
void bridge_call_last(struct bridge *bridge, void (*call)(void *arg), void *arg);

struct session {
	/* The server puts its own handle in here, before the client can send a command. */
	globus_gfs_finished_info_t started;
	struct settings settings;
	struct braid_controls controls;
	struct braid_pace pace;
	struct braid_share share;
	struct bridge bridge;
	pthread_t thread; /* that runs the errands, or 0 before the first */
	sem_t errand_due;
	struct errand *errand; /* null ends the thread */
	struct braid_engine *engine;
	SSL_CTX *tls;
	struct braid_trust trust; /* opened when first needed */
	struct braid_port_range ports;
	mode_t file_mode;
	bool has_control;		 /* the control connection is standard input */
	struct listing *_Atomic listing; /* while the server is asked about one of its pages */
};

/* What PORT or PASV has set up. It serves every transfer until the next. */
struct channel {
	void *key; /* by which the server knows it */
	struct data_port port;
	struct braid_link_config config;
	bool ascii;
	struct braid_cred cred;
	char subject[BRAID_DN_SIZE];
};

void channel_active(globus_gfs_operation_t op, globus_gfs_data_info_t *info, void *session);
void channel_passive(globus_gfs_operation_t op, globus_gfs_data_info_t *info, void *session);
void channel_destroy(void *channel, void *session);

/* One transfer command. It runs on the session's own thread. */
struct errand {
	struct transfer transfer;
	struct session *session;
	struct channel *channel;
	globus_gfs_operation_t op;
	int (*run)(struct errand *errand);
	uint64_t start, len;
	struct upload_terms terms;
	const globus_gfs_transfer_info_t *info; /* of a listing */

	int rc;
	bool opened, told_connected;
	bool announced; /* the server knows of it, and so says when to free it */
	atomic_bool aborted, marker_due;
	uint64_t reported; /* bytes */
	uint64_t alive_ms;
	struct braid_ranges news; /* stored, and not yet told */
	struct braid_flush pending;
	struct timespec mtime;
};

void errand_send(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session);
void errand_receive(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session);
void errand_list(globus_gfs_operation_t op, globus_gfs_transfer_info_t *info, void *session);
void errand_end_all(struct session *session);
void errand_event(globus_gfs_event_info_t *event, void *session);

enum { FOLDER_PAGE = 256 };

struct folder {
	const char *path; /* borrowed */
	bool links_as_such;
	struct dirent **names;
	int next, count;
	/* It always begins with ".": the server misreads a page of which its rules leave nothing.
	 */
	globus_gfs_stat_t page[FOLDER_PAGE];
	int page_len;
};

/* Takes a zeroed or closed folder. Returns false for what is not a readable directory. */
bool folder_open(struct folder *folder, const char *path, bool links_as_such);
/* Reads the next page. It was the last if next has reached count. */
void folder_turn(struct folder *folder);
void folder_close(struct folder *folder);

/* On the errand's thread. */
int listing_send(struct errand *errand);
/* On the server's loop. Answers a request for a listing's page, or returns false. */
bool listing_answer(struct session *session, globus_gfs_operation_t op,
		    const globus_gfs_stat_info_t *request);

/* module.c */
globus_result_t result_of(const struct braid_error *err);
