#include <stddef.h>
#include <stdlib.h>

#include "url_copy.h"
#include "util.h"
#include "wire/text.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)
#define AT(field) (int)offsetof(struct flags, field)
#define OPTION(field) AT(options.field)
#define UNSET UINT64_MAX

enum kind { SWITCH, TEXT, NUMBER };

/* In place of an offset: */
enum {
	NEEDLESS = -1, /* braid does that, or chooses for itself */
	DEAD = -2,
};

enum { RETRIES = 5 };

static const struct flag {
	const char *names;
	enum kind kind;
	int offset;
	const char *value, *help;
} table[] = {
	{ "r recurse", SWITCH, AT(recurse), "", "take the directories in a directory too" },
	{ "cd create-dest", SWITCH, AT(create_dest), "",
	  "make missing directories above the target" },
	{ "f filename", TEXT, AT(pairs_file), "FILE",
	  "read lines of SOURCE TARGET [OFFSET[,LENGTH]]" },
	{ "list list-url", TEXT, AT(list), "URL", "list a directory" },
	{ "sync", SWITCH, AT(sync), "", "leave files that the target has, by -sync-level" },
	{ "sync-level", NUMBER, AT(sync_level), "N",
	  "copy if 0 missing, 1 resized, 2 or newer (default), 3 or different" },
	{ "off partial-offset", NUMBER, AT(offset), "BYTES",
	  "copy from here on, into the same place" },
	{ "len partial-length", NUMBER, AT(length), "BYTES", "copy only so much" },
	{ "rp relative-paths", SWITCH, AT(relative), "",
	  "a URL's path starts at the login's directory" },
	{ "p parallel", NUMBER, AT(streams), "N", "streams for a file, up to 64 (as many as pay)" },
	{ "cc concurrency", NUMBER, OPTION(logins), "N", "logins at once, up to 16 (8)" },
	{ "notpt no-third-party-transfers", SWITCH, OPTION(relay), "",
	  "pass data between servers through this host" },
	{ "stripe striped", SWITCH, OPTION(stripes), "",
	  "use all the data nodes of a striped server" },
	{ "sbs striped-block-size", NUMBER, OPTION(stripe_block), "BYTES",
	  "what each takes in turn; 0 gives each one stretch" },
	{ "af alias-file", TEXT, AT(alias_file), "FILE",
	  "read lines of @NAME, each followed by its hosts" },
	{ "no-g2 nogridftp2", SWITCH, OPTION(no_getput), "", "do not use GET and PUT" },
	{ "no-allo no-allocate", SWITCH, OPTION(no_allo), "", "do not announce sizes" },
	{ "rst restart", SWITCH, AT(restart), "", "try again when a server cannot be reached" },
	{ "rst-retries restart-retries", NUMBER, OPTION(retries), "N",
	  "so many times (5); 0 for ever" },
	{ "rst-interval restart-interval", NUMBER, OPTION(retry_pause_seconds), "SECONDS",
	  "after this pause (a growing one)" },
	{ "rst-timeout restart-timeout", NUMBER, AT(restart_seconds), "SECONDS", "for this long" },
	{ "st stall-timeout", NUMBER, OPTION(stall_seconds), "SECONDS",
	  "give up a transfer that stands still (600)" },
	{ "t transfer-time", NUMBER, AT(seconds), "SECONDS", "stop after this long" },
	{ "df dumpfile", TEXT, AT(dump_file), "FILE",
	  "keep what is left to do here; if it exists, do only that" },
	{ "do dump-only", TEXT, AT(dump_only), "FILE",
	  "write what would be copied, and copy nothing" },
	{ "checksum-alg algo", TEXT, OPTION(algorithm), "NAME",
	  "the checksum to compare (the best in common)" },
	{ "no-verify", SWITCH, OPTION(no_verify), "", "do not compare checksums" },
	{ "dcpriv data-channel-private dcsafe data-channel-safe", SWITCH, OPTION(must_encrypt), "",
	  "fail if data cannot be encrypted" },
	{ "nodcau no-data-channel-authentication", SWITCH, OPTION(no_dcau), "",
	  "neither encrypt nor authenticate data" },
	{ "cred", TEXT, AT(cred), "FILE", "the proxy to log in with" },
	{ "sc src-cred", TEXT, OPTION(sides[BRAID_SIDE_SOURCE].cred), "FILE",
	  "the same, at the source" },
	{ "dc dst-cred", TEXT, OPTION(sides[BRAID_SIDE_TARGET].cred), "FILE",
	  "the same, at the target" },
	{ "data-cred", TEXT, OPTION(data_cred), "FILE",
	  "the credential for data connections, or auto" },
	{ "delegate", SWITCH, OPTION(delegate), "",
	  "give servers a proxy, even if they seem to need none" },
	{ "s subject", TEXT, OPTION(subject), "DN", "expect this of servers, not their names" },
	{ "ss source-subject", TEXT, OPTION(sides[BRAID_SIDE_SOURCE].subject), "DN",
	  "the same, of the source" },
	{ "ds dest-subject", TEXT, OPTION(sides[BRAID_SIDE_TARGET].subject), "DN",
	  "the same, of the target" },
	{ "rsh", TEXT, OPTION(shell), "COMMAND", "what reaches an sshftp:// URL (ssh)" },
	{ "v verbose", SWITCH, AT(verbose), "", "name what has been copied" },
	{ "vb verbose-perf", SWITCH, AT(shows_rate), "", "also show bytes and rates" },
	{ "q quiet", SWITCH, OPTION(quiet), "", "print only errors" },
	{ "dbg debugftp", SWITCH, OPTION(debug), "", "show FTP commands and replies" },
	{ "help usage h", SWITCH, OPTION(help), "", "show this text" },
	{ "version versions", SWITCH, AT(version), "", "show the version" },

	{ "c continue-on-error verify-checksum checksum fast fast-data-channels pp pipeline ipv6 "
	  "IPv6 "
	  "dp delayed-pasv g2 gridftp2 allo allocate b binary a ascii",
	  SWITCH, NEEDLESS, "", nullptr },
	{ "tcp-bs tcp-buffer-size bs block-size ppq pipelineq", NUMBER, NEEDLESS, "N", nullptr },
	{ "u udt mn module-name mp module-parameters smn src-module-name smp src-module-parameters "
	  "dmn dst-module-name dmp dst-module-parameters aa authz-assert saa src-authz-assert "
	  "daa dst-authz-assert cache-aa cache-authz-assert cache-saa cache-src-authz-assert "
	  "cache-daa cache-dst-authz-assert nlb nl-bottleneck nli nl-interval SP src-pipe DP "
	  "dst-pipe "
	  "P pipe dcstack data-channel-stack fsstack file-system-stack src-dcstack "
	  "source-data-channel-stack src-fsstack source-file-system-stack dst-dcstack "
	  "dest-data-channel-stack dst-fsstack dest-file-system-stack MC multicast X extentions "
	  "CP plugin preserve cp copy-perms",
	  SWITCH, DEAD, "", nullptr },
};

static const struct flag *find(const char *name)
{
	for (const struct flag *flag = table; flag < table + BRAID_COUNT(table); flag++)
		for (const char *one = flag->names; *one; one += strspn(one, " ")) {
			size_t len = strcspn(one, " ");

			if (strlen(name) == len && strncmp(one, name, len) == 0)
				return flag;
			one += len;
		}
	return nullptr;
}

/* With K, M or G after it, in powers of 1024. */
static bool parse_size(const char *text, uint64_t *size)
{
	static const char *const units[] = { "K", "M", "G" };
	unsigned shift = 0;

	if (!braid_scan_number(&text, 10, INT64_MAX, size))
		return false;
	for (unsigned i = 0; i < BRAID_COUNT(units) && !shift; i++)
		shift = braid_scan_word(&text, units[i]) ? 10 * (i + 1) : 0;
	braid_scan_word(&text, "B");
	if (*text || *size > (uint64_t)INT64_MAX >> shift)
		return false;
	*size <<= shift;
	return true;
}

static bool assign(struct flags *flags, const struct flag *flag, const char *value)
{
	void *field = (char *)flags + MAX(flag->offset, 0);
	uint64_t number = INT64_MAX;

	if (!value ||
	    (flag->kind == NUMBER && !(flag->offset == AT(length) && strcmp(value, "-1") == 0) &&
	     !parse_size(value, &number)))
		return false;
	if (flag->offset == NEEDLESS)
		return true;
	if (flag->kind == SWITCH)
		*(bool *)field = true;
	else if (flag->kind == TEXT)
		*(const char **)field = value;
	else
		*(uint64_t *)field = number;
	return true;
}

static void heed_environment(struct options *options)
{
	const char *stall = getenv("GUC_STALL_TIMEOUT");

	if (stall && !options->stall_seconds)
		braid_parse_number(stall, INT32_MAX, &options->stall_seconds);
	options->stall_seconds = MIN(options->stall_seconds, INT32_MAX);
	options->source_listens = getenv("GLOBUS_FTP_CLIENT_SOURCE_PASV");
}

static void derive_options(struct flags *flags)
{
	struct options *options = &flags->options;
	struct side_options *source = &options->sides[BRAID_SIDE_SOURCE],
			    *target = &options->sides[BRAID_SIDE_TARGET];

	for (struct side_options *side = options->sides; side <= target; side++)
		side->cred = side->cred ? side->cred : flags->cred;
	if (source->cred && target->cred && strcmp(source->cred, target->cred) == 0)
		target->cred = source->cred;
	options->clear = options->no_dcau;
	options->lenient = options->allow_other_host = true;
	if (flags->streams != UNSET)
		options->streams = (int)MIN(flags->streams, BRAID_STREAMS_MAX);
	if (options->stripe_block != UNSET)
		options->layout =
			options->stripe_block ? BRAID_LAYOUT_BLOCKED : BRAID_LAYOUT_PARTITIONED;
	/* Under braid/1 there is no choice of checksum, and no commands to show. */
	if (options->algorithm || options->debug)
		options->protocol = PROTOCOL_GRIDFTP;
	options->persists = flags->restart || options->retries != UNSET || flags->restart_seconds ||
			    options->retry_pause_seconds;
	options->retries = options->retries == UNSET ? RETRIES : options->retries;
	options->retry_pause_seconds = MIN(options->retry_pause_seconds, INT32_MAX);
	options->retry_seconds = !options->persists	  ? 0
				 : flags->restart_seconds ? MIN(flags->restart_seconds, INT32_MAX)
							  : INT32_MAX;
	flags->verbose = (flags->verbose || flags->shows_rate) && !options->quiet;
	flags->shows_rate &= !options->quiet;
	heed_environment(options);
}

static int check(const struct flags *flags, struct braid_error *err)
{
	const struct options *options = &flags->options;
	const char *algorithm = options->algorithm;

	if (options->must_encrypt && options->no_dcau)
		return refuse(
			err,
			"-dcpriv and -dcsafe cannot go with -nodcau, which leaves data in clear");
	if (algorithm && braid_algorithm_find(algorithm, strlen(algorithm)) == BRAID_ALGORITHMS)
		return refuse(err,
			      "-checksum-alg takes MD5, SHA1, SHA256, SHA512, ADLER32 or CRC64");
	if (flags->sync_level > 3)
		return refuse(err, "-sync-level takes 0 to 3");
	if (flags->length == 0)
		return refuse(err, "-len takes 1 or more, or -1");
	if (flags->url_count && (flags->pairs_file || flags->list))
		return refuse(err, "-f and -list take no other URL");
	return flags->url_count == 1 ? refuse(err, "give a source and a target") : 0;
}

int flags_parse(struct flags *flags, int argc, char **argv, struct braid_error *err)
{
	*flags = (struct flags){
		.options = options_default(), .sync_level = 2, .length = INT64_MAX, .streams = UNSET
	};
	flags->options.stripe_block = flags->options.retries = UNSET;
	for (int i = 1; i < argc; i++) {
		const char *word = argv[i];
		const struct flag *flag = find(word + strspn(word, "-"));

		if (*word != '-' || !word[1]) {
			if (flags->url_count == 2)
				return refuse(err,
					      "give one source and one target, or a list with -f");
			flags->urls[flags->url_count++] = word;
		} else if (!flag) {
			return refuse(err, "unknown option '%s'", word);
		} else if (flag->offset == DEAD) {
			return refuse(err,
				      "%s belongs to a part of Globus that braid does not have",
				      word);
		} else if (!assign(flags, flag, flag->kind == SWITCH ? "" : argv[++i])) {
			return refuse(err, "%s takes %s", word, flag->value);
		}
	}
	derive_options(flags);
	return check(flags, err);
}

void flags_help(FILE *out)
{
	fputs("Usage: braid-url-copy [OPTION...] SOURCE TARGET\n"
	      "       braid-url-copy [OPTION...] -f FILE\n"
	      "Copies files over GridFTP. It takes the options of globus-url-copy.\n"
	      "A directory's URL ends in '/'. A source's last name may hold * ? and [ ].\n"
	      "Data is checked end to end, and encrypted wherever the server can.\n\n",
	      out);
	for (const struct flag *flag = table; flag->help; flag++) {
		char left[32];

		snprintf(left, sizeof(left), "-%.*s %s", (int)strcspn(flag->names, " "),
			 flag->names, flag->value);
		fprintf(out, "  %-22s %s\n", left, flag->help);
	}
	fputs("\nThese are accepted, and are not needed: -c -verify-checksum -fast -pp -ppq "
	      "-tcp-bs -bs\n"
	      "-ipv6 -dp -g2 -allo -a -b. The exit status is 1 after any failure. For example:\n"
	      "  braid-url-copy -r -cd gsiftp://dtn.example.org/data/run42/ "
	      "file:///scratch/run42/\n",
	      out);
}
