/* The error convention. A call returns a negated errno. Where a number cannot tell a person what
 * went wrong, the call also fills a struct braid_error. Library code neither prints nor exits. */
#pragma once
#include <errno.h>

/* The class of an error. The values are the client's exit statuses. */
enum braid_fault {
	BRAID_FAULT_NONE = 0,
	BRAID_FAULT_USAGE = 2,
	BRAID_FAULT_CREDENTIALS = 3,
	BRAID_FAULT_NETWORK = 4,
	BRAID_FAULT_FILES = 5,
	BRAID_FAULT_INTEGRITY = 6,
};

/* Which end of a copy an error belongs to. */
enum braid_side { BRAID_SIDE_UNKNOWN, BRAID_SIDE_SOURCE, BRAID_SIDE_TARGET };

struct braid_error {
	enum braid_fault fault;
	enum braid_side side; /* left for the first caller that knows */
	int code;	      /* an errno, positive */
	const char *remedy;   /* static text, or null where the class and code say enough */
	char text[1024];      /* the cause; may quote a peer, so escape it before showing it */
};

[[gnu::format(printf, 4, 5)]] void braid_error_set(struct braid_error *err, enum braid_fault fault,
						   int code, const char *format, ...);

/* Fills *err and yields -code. code is evaluated twice: never pass errno itself. */
#define braid_fail(err, fault, code, ...) (braid_error_set(err, fault, code, __VA_ARGS__), -(code))

/* errno, negated, and never 0. */
static inline int braid_errno(void)
{
	int rc = -errno;

	return rc < 0 ? rc : -EIO;
}

/* The same for a system call that failed, and 0 for one that did not. */
static inline int braid_checked(int result)
{
	return result < 0 ? braid_errno() : 0;
}

void braid_error_set_system(struct braid_error *err, enum braid_fault fault, int code,
			    const char *action);

/* Passes rc through. If it is negative, *err becomes "cannot ACTION: STRERROR". */
static inline int braid_explain(struct braid_error *err, enum braid_fault fault, int rc,
				const char *action)
{
	if (rc < 0)
		braid_error_set_system(err, fault, -rc, action);
	return rc;
}

static inline int braid_file_error(struct braid_error *err, int rc, const char *action)
{
	return braid_explain(err, BRAID_FAULT_FILES, rc, action);
}

static inline int braid_net_error(struct braid_error *err, int rc, const char *action)
{
	return braid_explain(err, BRAID_FAULT_NETWORK, rc, action);
}

static inline int braid_no_memory(struct braid_error *err)
{
	return braid_file_error(err, -ENOMEM, "go on");
}

/* Passes rc through, attaching a remedy to the error that produced it. */
static inline int braid_advise(struct braid_error *err, int rc, const char *remedy)
{
	if (rc < 0)
		err->remedy = remedy;
	return rc;
}
