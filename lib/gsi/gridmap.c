#include "gsi/gridmap.h"

#include <string.h>
#include <unistd.h>

#include "gsi/names.h"
#include "gsi/paths.h"
#include "gsi/words.h"

void braid_gridmap_path(char path[PATH_MAX])
{
	if (braid_path_from_env(path, "GRIDMAP"))
		return;
	if (geteuid() == 0)
		stpcpy(path, "/etc/grid-security/grid-mapfile");
	else
		braid_path_under(path, "HOME", ".gridmap");
}

static bool pick_account(struct braid_words *words, const char *wanted, char *account)
{
	for (char *list; (list = braid_words_next(words));) {
		for (char *name; (name = strsep(&list, ","));) {
			if (*name && strlen(name) < LOGIN_NAME_MAX &&
			    (!wanted || strcmp(name, wanted) == 0)) {
				stpcpy(account, name);
				return true;
			}
		}
	}
	return false;
}

int braid_gridmap_lookup(FILE *file, const char *dn, const char *wanted,
			 char account[LOGIN_NAME_MAX], struct braid_error *err)
{
	struct braid_words words = { .file = file };
	char hint[80] = "";
	bool found = false;

	rewind(file); // NOLINT(*-unsafe-functions,cert-msc*): a pipe is read from where it is
	while (braid_words_next_line(&words)) {
		const char *subject = found ? nullptr : braid_words_next(&words);
		size_t len = subject ? strlen(subject) : 0;

		if (subject && braid_dn_equal(subject, dn))
			found = pick_account(&words, wanted, account);
		else if (words.unclosed_quote ||
			 (subject && strncmp(subject, dn, len) == 0 && dn[len] == ' '))
			snprintf(hint, sizeof(hint), " (line %u lacks quotes around its subject)",
				 words.line_number);
	}
	if (found)
		return 0;
	return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
			  "the grid-mapfile does not map %s to %s%s", dn,
			  wanted ? wanted : "any account", hint);
}
