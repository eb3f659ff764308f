/* Directory entries, and their lines in MLST and MLSD (RFC 3659) and in LIST.
 *
 *   Type=file;Modify=20270102100111;Size=3;UNIX.mode=0644; name
 *
 * As with Globus, the facts of a link are those of what it leads to, and UNIX.slink is the
 * resolved path. braid adds X.link, the link's own text, and X.escaped=1 for a name that holds a
 * line end and is therefore written with %XX. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "wire/codec.h"

#define BRAID_SIZE_UNKNOWN UINT64_MAX

/* The strings are borrowed from whoever made the entry. */
struct braid_entry {
	const char *name;
	mode_t mode; /* with the S_IF type; 0 as the type means unknown */
	bool has_permissions, has_mtime;
	uint64_t size;
	struct timespec mtime;
	const char *owner, *group;   /* or null */
	const char *link, *resolved; /* or null */
	bool self_or_parent;	     /* the listed directory itself, or ".." */
	/* No FTP server tells these: */
	uid_t uid;
	gid_t gid;
	uint64_t device, inode, links;
	uint64_t holes;		  /* about how many of its bytes take no room */
	uint64_t stamp;		  /* see braid_file_stamp */
	time_t changed;		  /* its ctime */
	struct braid_blob xattrs; /* see store/xattrs.h */
	int access;		  /* R_OK, W_OK and X_OK for the reader of the listing */
};

static inline bool braid_entry_is_link(const struct braid_entry *entry)
{
	return S_ISLNK(entry->mode) || entry->link || entry->resolved;
}

/* A set of facts, as OPTS MLST chooses them. */
typedef unsigned braid_fact_set;
#define BRAID_FACTS_ALL (~0U)
braid_fact_set braid_facts_parse_names(const char *names);
/* With offer set, every fact is named and the chosen ones are starred, as FEAT wants. */
void braid_facts_put_names(FILE *out, braid_fact_set chosen, bool offer);

/* These write one line, without its end. */
void braid_facts_put(FILE *out, const struct braid_entry *entry, braid_fact_set chosen);
void braid_facts_put_long(FILE *out, const struct braid_entry *entry, time_t now);
/* A name for a line that has no escapes: CR and LF become '?'. */
void braid_facts_put_name(FILE *out, const char *name);

/* Parses in place; the entry points into line. Returns false if it is no line of facts. */
bool braid_facts_parse(char *line, struct braid_entry *entry);

/* "drwxr-xr-x". Returns out. */
char *braid_mode_text(mode_t mode, char out[11]);
