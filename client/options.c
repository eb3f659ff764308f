#include "options.h"

#include <getopt.h>
#include <limits.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cm/shares.h"
#include "util.h"
#include "wire/text.h"

enum kind {
	SWITCH,
	TEXT,
	STREAMS,
	POLICY,
	CONGESTION,
	PROTOCOL,
	RATE,
	SHARES,
	SECONDS,
	PATH,
	WEIGHT,
	INCLUDE,
	EXCLUDE
};

enum { RETRY_SECONDS = 300 };

#define AT(field) offsetof(struct options, field)

static const struct flag {
	const char *name;
	char letter;
	enum kind kind;
	size_t offset;
	const char *value, *help;
} flags[] = {
	{ "recursive", 'r', SWITCH, AT(recursive), "",
	  "take directories, with all that is in them" },
	{ "parents", 'p', SWITCH, AT(parents), "", "make missing parents; let it exist already" },
	{ "long", 'l', SWITCH, AT(long_form), "", "show mode, owner, size and time" },
	{ "checksum", 'c', SWITCH, AT(checksum), "", "compare contents, and not size and time" },
	{ "delete", 0, SWITCH, AT(deletes), "", "remove what the source does not have" },
	{ "dry-run", 'n', SWITCH, AT(dry_run), "", "list what would change, and change nothing" },
	{ "exclude", 0, EXCLUDE, AT(rules), "PATTERN",
	  "leave out what matches; the first match wins" },
	{ "include", 0, INCLUDE, AT(rules), "PATTERN",
	  "take what matches, despite a later --exclude" },
	{ "files-from", 0, TEXT, AT(files_from), "FILE", "take only these names below the source" },
	{ "failures", 0, TEXT, AT(failures), "FILE",
	  "write the names that failed, for --files-from" },
	{ "shard", 0, TEXT, AT(shard), "K/N",
	  "copy only part K, from 0, of N; 'auto' takes Slurm's or MPI's rank" },
	{ "owners", 0, SWITCH, AT(owners), "", "keep owners and groups" },
	{ "xattrs", 'X', SWITCH, AT(xattrs), "", "keep extended attributes, ACLs among them" },
	{ "set-id", 0, SWITCH, AT(set_id), "", "keep set-id bits and file capabilities" },
	{ "bwlimit", 0, RATE, AT(rate), "RATE",
	  "bytes a second, such as 500K or 1.5G; K if no unit" },
	{ "job-weight", 0, SHARES, AT(job_weight), "N",
	  "its part of a path, from 1 to 1000, under 'braid-net share'" },
	{ "retry", 0, SECONDS, AT(retry_seconds), "SECONDS",
	  "how long to outlast a lost server (300)" },
	{ "protocol", 0, PROTOCOL, AT(protocol), "NAME", "auto (the default), braid or gridftp" },
	{ "rsh", 'e', TEXT, AT(shell), "COMMAND", "what reaches HOST:PATH (ssh)" },
	{ "parallel", 'p', STREAMS, AT(streams), "N",
	  "streams, up to 64; 0 is FTP's stream mode, or ssh alone" },
	{ "policy", 0, POLICY, AT(policy), "NAME", "for spreading blocks: " BRAID_POLICY_NAMES },
	{ "congestion", 0, CONGESTION, AT(congestion), "NAME", BRAID_CONGESTION_NAMES },
	{ "weight", 0, WEIGHT, AT(weights), "PATTERN=N",
	  "give what matches N shares, from 1 to 1000; up to 16 times" },
	{ "path", 0, PATH, AT(paths), "[LOCAL,]REMOTE",
	  "put streams on this path to the server; up to 16 times" },
	{ "mptcp", 0, SWITCH, AT(mptcp), "", "use the kernel's multipath TCP" },
	{ "stripe", 0, SWITCH, AT(stripes), "", "use all the data nodes of a striped server" },
	{ "relay", 0, SWITCH, AT(relay), "", "pass data from server to server through this host" },
	{ "ordered", 0, SWITCH, AT(ordered), "", "write each file at rising offsets" },
	{ "trace", 0, TEXT, AT(trace), "FILE",
	  "record each stream's rate, window and share, for braid-plot" },
	{ "clear", 0, SWITCH, AT(clear), "", "do not encrypt data" },
	{ "no-verify", 0, SWITCH, AT(no_verify), "", "do not compare checksums" },
	{ "algorithm", 'a', TEXT, AT(algorithm), "NAME",
	  "md5 (the default), sha1, sha256, sha512, adler32, crc64" },
	{ "subject", 0, TEXT, AT(subject), "DN",
	  "expect this subject of the server, not its name" },
	{ "delegate", 0, SWITCH, AT(delegate), "",
	  "give a GridFTP server a proxy, even if it seems to need none" },
	{ "allow-other-host", 0, SWITCH, AT(allow_other_host), "",
	  "let the server send data connections to another host" },
	{ "host", 0, TEXT, AT(host), "NAME,...", "the server's names (this host's)" },
	{ "user", 0, TEXT, AT(user), "ACCOUNT,...",
	  "the accounts to make certificates for (yours)" },
	{ "days", 0, TEXT, AT(days), "N", "how long the certificates last (397)" },
	{ "cert", 0, TEXT, AT(cert), "FILE", "your certificate (X509_USER_CERT, or in ~/.globus)" },
	{ "key", 0, TEXT, AT(key), "FILE", "its key (X509_USER_KEY, or in ~/.globus)" },
	{ "out", 0, TEXT, AT(out), "FILE", "the proxy (X509_USER_PROXY, or /tmp/x509up_uUID)" },
	{ "valid", 0, TEXT, AT(valid), "H[:M]", "the proxy's lifetime, in hours and minutes" },
	{ "bits", 0, TEXT, AT(bits), "N", "size of the proxy's RSA key (2048)" },
	{ "limited", 0, SWITCH, AT(limited), "", "make a limited proxy" },
	{ "pwstdin", 0, SWITCH, AT(phrase_from_stdin), "",
	  "read the pass phrase from standard input" },
	{ "json", 0, SWITCH, AT(json), "", "print one JSON object for each event" },
	{ "verbose", 'v', SWITCH, AT(verbose), "", "list what changes" },
	{ "quiet", 'q', SWITCH, AT(quiet), "", "print only errors" },
	{ "help", 'h', SWITCH, AT(help), "", "show this text" },
};

enum { FLAGS = BRAID_COUNT(flags), LONG_BASE = 256, NAME_SIZE = 32 };

/* Each word of the list has a blank before and after. */
static bool is_listed(const char *word, const char *list)
{
	char spaced[NAME_SIZE];

	snprintf(spaced, sizeof(spaced), " %s ", word);
	return strstr(list, spaced);
}

static bool is_accepted(const struct flag *flag, const char *accepted)
{
	return is_listed(flag->name, accepted) || flag->offset == AT(help);
}

static bool parse_protocol(const char *value, enum protocol *protocol)
{
	static const char *const names[] = { "auto", "braid", "gridftp" };

	for (*protocol = 0; *protocol < BRAID_COUNT(names); (*protocol)++)
		if (strcasecmp(value, names[*protocol]) == 0)
			return true;
	return false;
}

static bool add_rule(struct options *options, bool includes, const char *pattern)
{
	struct rule *rules =
		*pattern && strlen(pattern) < PATH_MAX && options->rule_count < ORDER_RULES_MAX
			? reallocarray(options->rules, options->rule_count + 1, sizeof(*rules))
			: nullptr;

	if (rules) {
		rules[options->rule_count++] = (struct rule){ includes, pattern };
		options->rules = rules;
	}
	return rules;
}

/* The pattern is cut off in place. */
static bool add_weight(struct options *options, char *value)
{
	char *equals = strrchr(value, '=');
	uint64_t weight;

	if (!equals || equals == value || equals - value >= PATH_MAX ||
	    !braid_parse_number(equals + 1, ORDER_WEIGHT_MAX, &weight) || weight == 0 ||
	    options->weight_count == ORDER_WEIGHTS_MAX)
		return false;
	*equals = '\0';
	options->weights[options->weight_count++] = (struct weighting){ value, (uint32_t)weight };
	return true;
}

static bool assign(struct options *options, const struct flag *flag, char *value)
{
	void *field = (char *)options + flag->offset;
	uint64_t number = 0;

	switch (flag->kind) {
	case SWITCH:
		*(bool *)field = true;
		return true;
	case TEXT:
		*(const char **)field = value;
		return true;
	case POLICY:
		return braid_policy_parse(value, field) == 0;
	case CONGESTION:
		return braid_congestion_parse(value, field);
	case PROTOCOL:
		return parse_protocol(value, field);
	case RATE:
		return braid_rate_parse(value, field);
	case SHARES:
		return braid_parse_number(value, BRAID_SHARE_WEIGHT_MAX, field) &&
		       *(uint64_t *)field;
	case SECONDS:
		return braid_parse_number(value, INT32_MAX, field);
	case STREAMS:
		if (!braid_parse_number(value, BRAID_STREAMS_MAX, &number))
			return false;
		*(int *)field = (int)number;
		return true;
	case PATH:
		if (options->path_count == BRAID_PATHS_MAX)
			return false;
		options->paths[options->path_count++] = value;
		return true;
	case WEIGHT:
		return add_weight(options, value);
	default:
		return add_rule(options, flag->kind == INCLUDE, value);
	}
}

/* How many letters must be changed, added or removed. typed is shorter than NAME_SIZE. */
static size_t distance(const char *typed, const char *name)
{
	size_t row[NAME_SIZE], len = strlen(typed);

	for (size_t i = 0; i <= len; i++)
		row[i] = i;
	for (; *name; name++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= len; i++) {
			size_t changed = diagonal + (typed[i - 1] != *name);
			size_t gapped = MIN(row[i], row[i - 1]) + 1;

			diagonal = row[i];
			row[i] = MIN(changed, gapped);
		}
	}
	return row[len];
}

/* The accepted option that a name, up to any '=', may be a slip for, or null. */
static const struct flag *nearest(const char *name, const char *accepted)
{
	const struct flag *best = nullptr;
	char typed[NAME_SIZE];

	snprintf(typed, sizeof(typed), "%.*s", (int)strcspn(name, "="), name);
	size_t bound = strlen(typed) < 5 ? 2 : 3;

	for (const struct flag *flag = flags; flag < flags + FLAGS; flag++) {
		if (is_accepted(flag, accepted) && distance(typed, flag->name) < bound) {
			bound = distance(typed, flag->name);
			best = flag;
		}
	}
	return best;
}

/* getopt would take -exclude=x for -e with the value xclude=x, and so exclude nothing. A short word
 * may well be letters. */
static int check_dashes(const char *word, const char *accepted, struct braid_error *err)
{
	bool is_long = word && word[0] == '-' && word[1] != '-' && strcspn(word, "=") > 5;
	const struct flag *meant = is_long ? nearest(word + 1, accepted) : nullptr;

	if (!meant)
		return 0;
	return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
			  "unknown option '%s'; write --%s, with two dashes", word, meant->name);
}

/* For the options that users of cp, scp and rsync type by habit. */
static const char *advice_on_habit(const char *word)
{
	static const char *const habits[][2] = {
		{ " -a --archive -R ", "-r copies trees, with their modes, times and links" },
		{ " -P --progress --partial ", "progress and resuming need no option" },
		{ " -z --compress ", "braid does not compress" },
		{ " --delete ", "'braid sync' has it" },
	};

	for (size_t i = 0; i < BRAID_COUNT(habits); i++)
		if (is_listed(word, habits[i][0]))
			return habits[i][1];
	return nullptr;
}

static int refuse_unknown(const char *word, const char *accepted, struct braid_error *err)
{
	bool copies = is_listed("dry-run", accepted);
	const char *advice = copies ? advice_on_habit(word) : nullptr;
	const struct flag *near = nearest(word + 2, accepted);

	if (advice)
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "unknown option '%s'; %s", word,
				  advice);
	if (near)
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
				  "unknown option '%s'; the nearest is --%s", word, near->name);
	return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "unknown option '%s'", word);
}

/* For what getopt has just refused. Inside a word of letters it has not yet moved on. */
static int refuse_last(char **argv, bool is_letter, const char *accepted, struct braid_error *err)
{
	if (!is_letter)
		return refuse_unknown(argv[optind - 1], accepted, err);
	int rc = check_dashes(argv[optind], accepted, err);

	return rc < 0 ? rc : refuse_unknown((char[]){ '-', (char)optopt, '\0' }, accepted, err);
}

struct options options_default(void)
{
	return (struct options){ .streams = STREAMS_AUTOMATIC,
				 .policy = BRAID_POLICIES,
				 .retry_seconds = RETRY_SECONDS };
}

int options_parse(struct options *options, const char *accepted, int argc, char **argv,
		  struct braid_error *err)
{
	struct option longs[FLAGS + 1] = {}, *next_long = longs;
	char letters[2 * FLAGS + 2] = ":", *next_letter = letters + 1;
	const struct flag *by_code[LONG_BASE + FLAGS] = {};

	*options = options_default();
	for (int i = 0; i < FLAGS; i++) {
		const struct flag *flag = &flags[i];
		int code = flag->letter ? flag->letter : LONG_BASE + i;

		if (!is_accepted(flag, accepted))
			continue;
		by_code[code] = flag;
		*next_long++ = (struct option){ flag->name, flag->kind != SWITCH, nullptr, code };
		if (flag->letter)
			next_letter += sprintf(next_letter, "%c%s", code, *flag->value ? ":" : "");
	}
	for (int code; (code = getopt_long(argc, argv, letters, longs, nullptr)) >= 0;) {
		const struct flag *flag = by_code[code == ':' ? optopt : code];

		if (!flag)
			return refuse_last(argv,
					   optopt > 0 && optopt < LONG_BASE && !by_code[optopt],
					   accepted, err);
		if (optarg && optarg != argv[optind - 1] &&
		    check_dashes(argv[optind - 1], accepted, err) < 0)
			return -EINVAL;
		if (code == ':' || !assign(options, flag, optarg))
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "--%s takes %s: %s",
					  flag->name, flag->value, flag->help);
	}
	if (options->mptcp && strcmp(options->congestion.name, "rcp") == 0)
		return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
				  "--mptcp leaves no room in a packet for rcp's option");
	options->count = argc - optind;
	options->operands = argv + optind;
	return 0;
}

void options_help(FILE *out, const char *accepted)
{
	for (const struct flag *flag = flags; flag < flags + FLAGS; flag++) {
		char letter[8] = "", left[64];

		if (!is_accepted(flag, accepted))
			continue;
		if (flag->letter)
			snprintf(letter, sizeof(letter), "-%c, ", flag->letter);
		snprintf(left, sizeof(left), "%4s--%s %s", letter, flag->name, flag->value);
		fprintf(out, "  %-25s %s\n", left, flag->help);
	}
}
