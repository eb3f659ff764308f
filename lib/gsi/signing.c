#include "gsi/signing.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "gsi/names.h"
#include "gsi/words.h"

/* A policy file is a run of statements of three words, laid out on lines in any way:
 *
 *   access_id_CA  X509   '/O=Grid/CN=CA'
 *   pos_rights    globus CA:sign
 *   cond_subjects globus '"/O=Grid/..." "/O=Other/..."'
 */
struct reader {
	const char *issuer, *subject;
	enum { OTHER, ACCESS_ID, RIGHTS, SUBJECTS } statement;
	unsigned position; /* of the next word within its statement */
	bool our_ca, may_sign, allowed;
};

/* '*' and '?' are the only special characters; fnmatch would also act on '['. */
static bool glob_matches(const char *pattern, const char *text)
{
	const char *star = nullptr, *resume = nullptr;

	while (*text) {
		if (*pattern == '*') {
			star = ++pattern;
			resume = text;
		} else if (*pattern == *text || *pattern == '?') {
			pattern++;
			text++;
		} else if (star) {
			pattern = star;
			text = ++resume;
		} else {
			return false;
		}
	}
	return pattern[strspn(pattern, "*")] == '\0';
}

static bool matches(const char *pattern, const char *subject)
{
	char glob[BRAID_DN_SIZE], dn[BRAID_DN_SIZE];

	return braid_dn_canonical(pattern, glob) && braid_dn_canonical(subject, dn) &&
	       glob_matches(glob, dn);
}

static bool any_matches(char *patterns, const char *subject)
{
	struct braid_words words = { .cursor = patterns };

	if (!strchr(patterns, '"'))
		return matches(patterns, subject);
	for (const char *pattern; (pattern = braid_words_next(&words));)
		if (matches(pattern, subject))
			return true;
	return false;
}

static void read_word(struct reader *reader, char *word)
{
	unsigned position = reader->position++ % 3;

	if (position == 0)
		reader->statement = strcasecmp(word, "access_id_CA") == 0    ? ACCESS_ID
				    : strcasecmp(word, "pos_rights") == 0    ? RIGHTS
				    : strcasecmp(word, "cond_subjects") == 0 ? SUBJECTS
									     : OTHER;
	if (position != 2)
		return;
	if (reader->statement == ACCESS_ID) {
		reader->our_ca = braid_dn_equal(word, reader->issuer);
		reader->may_sign = false;
	} else if (reader->statement == RIGHTS) {
		reader->may_sign = strcasecmp(word, "CA:sign") == 0;
	} else if (reader->statement == SUBJECTS && reader->our_ca && reader->may_sign) {
		reader->allowed |= any_matches(word, reader->subject);
	}
}

int braid_signing_check(const struct braid_trust *trust, X509 *cert, struct braid_error *err)
{
	char path[PATH_MAX], issuer[BRAID_DN_SIZE], subject[BRAID_DN_SIZE];
	struct reader reader = { .issuer = braid_dn_text(X509_get_issuer_name(cert), issuer),
				 .subject = braid_dn_subject(cert, subject) };
	unsigned broken_line = 0;
	struct braid_words words = { .file = braid_trust_open(trust, X509_get_issuer_name(cert),
							      "signing_policy", path) };

	if (!words.file)
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
				  "cannot read %s, the signing policy of %s: %m", path, issuer);
	while (braid_words_next_line(&words)) {
		for (char *word; (word = braid_words_next(&words));)
			read_word(&reader, word);
		if (words.unclosed_quote && !broken_line)
			broken_line = words.line_number;
	}
	fclose(words.file);
	if (reader.allowed)
		return 0;
	if (broken_line)
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
				  "line %u of the signing policy %s lacks a closing quote",
				  broken_line, path);
	return braid_fail(err, BRAID_FAULT_CREDENTIALS, EACCES,
			  "the signing policy %s does not let %s sign %s", path, issuer, subject);
}
