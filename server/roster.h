/* The listener's record of every connection, from accepting it to reaping its process. */
#pragma once
#include <sys/queue.h>

#include "options.h"
#include "seat.h"
#include "store/checksum.h"

enum stage {
	STAGE_SILENT,	  /* greeted, and it has sent nothing; it has no process */
	STAGE_QUEUED,	  /* it has sent something, and waits for a process */
	STAGE_LOGGING_IN, /* the last of those that strangers can reach */
	STAGE_LOGGED_IN,
	STAGE_KILLED,
	STAGES,
};

struct visitor {
	TAILQ_ENTRY(visitor) entry;
	enum stage stage;
	uint64_t accepted_ms, since_ms; /* the second, in this stage */
	union braid_address peer;
	unsigned crowd; /* stands for its address */
	int fd;		/* the connection; once it has a process, that one's door, or -1 */
	pid_t pid;
	struct seat *seat;
	uint64_t spent[2]; /* of its quotas, at the last look */
	/* From its plea: */
	char id[sizeof((struct plea){}.id)], user[LOGIN_NAME_MAX];
	uid_t uid;
	uint8_t identity[BRAID_SHA256_SIZE];
};

enum event {
	EVENT_ACCEPTED,
	EVENT_LOGIN,
	EVENT_DENIED, /* by the settings */
	EVENT_FULL,
	EVENT_USER_FULL,
	EVENT_DISPLACED, /* to make room for a newer one */
	EVENT_TIMED_OUT,
	EVENT_CRASH,
	EVENT_RELOAD,
	EVENT_BAD_RELOAD,
	EVENTS,
};

enum { CROWDS = 4096 };

struct roster {
	TAILQ_HEAD(visitors, visitor) stages[STAGES]; /* each with its oldest first */
	size_t counts[STAGES];
	unsigned crowds[CROWDS]; /* connections that have not logged in */
	uint64_t events[EVENTS];
	uint64_t tallies[TALLIES]; /* of the processes that are gone */
};

void roster_init(struct roster *roster);
/* Leaves the processes be. */
void roster_dispose(struct roster *roster);
/* For a new process: closes every descriptor. It frees nothing, which would copy the pages. */
void roster_close(const struct roster *roster);
size_t roster_size(const struct roster *roster);

/* Takes the descriptor, unless it returns null for lack of memory. */
struct visitor *roster_add(struct roster *roster, int fd, const union braid_address *peer);
void roster_move(struct roster *roster, struct visitor *visitor, enum stage stage);
void roster_remove(struct roster *roster, struct visitor *visitor);
/* Removes the visitor that had this process, if one did. Returns its stage, or STAGES. */
enum stage roster_bury(struct roster *roster, pid_t pid);

/* As fork does, for a visitor that has no process. In the child *fd is the connection,
 * which roster_close leaves open, and the seat has been taken. */
pid_t roster_fork(struct roster *roster, struct visitor *visitor, int *fd);

bool roster_is_full(const struct roster *roster, const struct options *options);
/* Answers the plea that waits at a visitor's door. */
void roster_hear(struct roster *roster, struct visitor *visitor, const struct options *options);

/* Whether any login is at work, or has been within so long. */
bool roster_is_busy(const struct roster *roster, uint64_t lull_ms);
void roster_signal_all(const struct roster *roster, int signal_number);
/* Of all processes, living and dead. */
uint64_t roster_tally(const struct roster *roster, enum tally tally);
