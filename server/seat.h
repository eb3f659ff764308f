/* All that passes between a connection's process and the listener. Before login the process may
 * make one plea at a time through its door, a socket that only the two of them hold. Afterwards it
 * can only write to its seat, a page that no other process shares, and the listener believes none
 * of that. */
#pragma once
#include <limits.h>
#include <pwd.h>
#include <stdatomic.h>

#include "engine/pace.h"
#include "gsi/names.h"
#include "gsi/tls.h"
#include "wire/codec.h"

/* Where there is a pair, adding "receives" to the first chooses. */
enum tally {
	TALLY_BYTES_SENT,
	TALLY_BYTES_RECEIVED,
	TALLY_FILES_SENT,
	TALLY_FILES_RECEIVED,
	TALLY_FAILED_SENT,
	TALLY_FAILED_RECEIVED,
	TALLY_BAD_LOGINS,
	TALLIES,
};

/* A quota of 0 would be no limit, and a login must be able to show that it wants more. */
enum { SEAT_LEAST_RATE = 256 };

struct seat {
	_Atomic uint64_t tallies[TALLIES];
	struct braid_quota quotas[2];	/* the listener sets their rates: to send, and to receive */
	_Atomic uint64_t idle_since_ms; /* 0 while it works */
	/* The transfer that is under way, unless began_ms is 0: */
	_Atomic uint64_t began_ms, bytes, files;
	atomic_uchar receives;
	char path[2048]; /* cut short if need be */
};

struct plea {
	bool joins;				   /* else it logs in */
	char id[sizeof((struct braid_join){}.id)]; /* of a braid/1 login; else empty */
	uid_t uid;
	char user[LOGIN_NAME_MAX], subject[BRAID_DN_SIZE];
};

enum verdict { VERDICT_GRANTED, VERDICT_FULL, VERDICT_USER_FULL, VERDICT_NO_LOGIN };

/* The text of the reply that refuses. */
const char *verdict_text(enum verdict verdict);

/* The rest is for the connection's process. Under inetd and ssh it has no listener: it then keeps a
 * seat of its own, and every login is granted. */
void seat_take(struct seat *shared, int to_listener);

/* id is null for GridFTP. */
enum verdict seat_plead_login(const struct passwd *account, const char *subject, const char *id);
/* Where the streams that join this login arrive, or -1. */
int seat_door(void);
/* Passes a connection on to the login with that id. */
enum verdict seat_plead_join(const char *id, int fd, struct braid_blob early);

struct braid_quota *seat_quotas(void);
void seat_count(enum tally tally);
void seat_set_idle(bool idle);
/* One thread at a time may call these. bytes counts from the transfer's start. */
void seat_begin_transfer(bool receives, const char *path);
void seat_moved(uint64_t bytes);
void seat_end_transfer(void);
