/* The command lines of braid and braid-url-copy, and the lists that they read. */
#include <getopt.h>

#include "../fuzz.h"
#include "lists.h"
#include "url_copy/url_copy.h"

static void try_options(struct input input)
{
	static const char accepted[] =
		" recursive exclude include files-from bwlimit retry protocol "
		"rsh parallel policy congestion weight path mptcp ";
	char *argv[WORDS_MAX];
	struct options options;
	struct braid_error err;

	optind = 0;
	if (options_parse(&options, accepted, split_arguments(input.text, argv), argv, &err) == 0)
		CHECK(options.streams <= BRAID_STREAMS_MAX && options.rate <= BRAID_RATE_MAX &&
		      !options.operands[options.count]);
	free(options.rules);
}

static void try_flags(struct input input)
{
	char *argv[WORDS_MAX];
	struct braid_error err;
	struct flags flags;

	if (flags_parse(&flags, split_arguments(input.text, argv), argv, &err) == 0)
		CHECK(flags.options.streams <= BRAID_STREAMS_MAX && flags.offset <= INT64_MAX &&
		      flags.length > 0 && flags.length <= INT64_MAX);
}

/* Returns the names as --failures would write them, or null. */
static char *rewrite_names(const char *path, bool recursive)
{
	struct name_list list = {};
	struct capture written = {};
	struct braid_error err;
	char name[PATH_MAX];

	if (name_list_load(&list, path, "/top/", recursive, &err) == 0) {
		capture_begin(&written);
		while (name_list_next(&list, name, &err) > 0)
			name_list_put(written.out, name + (*name == '/'));
		capture_end(&written);
	}
	braid_spool_dispose(&list.names);
	return written.text;
}

static void try_names(struct input input)
{
	bool recursive = take_byte(&input) & 1;
	char *first = rewrite_names(write_file("names", input.bytes, input.len), recursive);
	char *second = first ? rewrite_names(write_file("names", first, strlen(first)), recursive)
			     : nullptr;

	CHECK(same_text(first, second));
	free(first);
	free(second);
}

/* A backslash in a rule may be needless. */
static char *without_backslashes(char *rule)
{
	for (char *at = rule; at && (at = strchr(at, '\\'));)
		memmove(at, at + 1, strlen(at));
	return rule;
}

static bool same_operand(const char *a, const char *b, bool is_source)
{
	const struct flags flags = { .relative = is_source };
	struct operand first, second;
	struct braid_error err;
	int rc = operand_parse(&first, a, is_source, &flags, &err);
	bool same = operand_parse(&second, b, is_source, &flags, &err) == rc &&
		    (rc < 0 || (braid_url_same_site(&first.url, &second.url) &&
				same_text(first.url.path, second.url.path) &&
				same_text(without_backslashes(first.pattern),
					  without_backslashes(second.pattern))));

	operand_dispose(&first);
	operand_dispose(&second);
	return same;
}

static void compare_pairs(struct braid_spool *first, struct braid_spool *second)
{
	struct braid_error err;
	struct pair *a, *b;

	for (uint64_t i = 0, j = 0; braid_spool_next(first, &i, (void **)&a, &err) > 0;) {
		CHECK(braid_spool_next(second, &j, (void **)&b, &err) > 0);
		CHECK(same_operand(a->text, b->text, true) &&
		      same_operand(pair_target(a), pair_target(b), false));
		CHECK(a->part.start == b->part.start && a->part.end == b->part.end);
		free(a);
		free(b);
	}
}

/* A dump must name the same work as the list that it came from. */
static void try_pairs(struct input input)
{
	const struct flags flags = { .length = INT64_MAX };
	struct braid_spool first = {}, second = {};
	struct braid_error err;

	if (pairs_load(&first, write_file("pairs", input.bytes, input.len), &flags, false, &err) ==
	    0) {
		CHECK(pairs_save(&first, "pairs", &err) == 0);
		CHECK(pairs_load(&second, "pairs", &flags, true, &err) == 0);
		compare_pairs(&first, &second);
	}
	braid_spool_dispose(&first);
	braid_spool_dispose(&second);
	remove_all_files();
}

static void try_aliases(struct input input)
{
	struct braid_url url = { .host = "pool", .port = 1 };
	struct aliases aliases = {};
	struct braid_error err;

	if (aliases_load(&aliases, write_file("aliases", input.bytes, input.len), &err) == 0) {
		aliases_apply(&aliases, &url, "source");
		CHECK(url.host && *url.host && *url.host != '-' && url.port > 0);
	}
	aliases_dispose(&aliases);
}

const struct seed seeds[] = {
	SEED(try_options,
	     "-rp4\n--bwlimit=1.5MiB\n--weight\n*.h=9\n--exclude=a\n--path=b\nfrom\nto"),
	SEED(try_options,
	     "--protocol=braid\n--policy=urr\n--mptcp\n--congestion=rcp\n--retry\n1\n-e"),
	SEED(try_flags,
	     "-p\n4\n-off\n1KB\n-len\n-1\n-sbs\n0\n-rst\n-algo\nMD5\n-cred\nc\nfrom\nto"),
	SEED(try_names, "\1\xef\xbb\xbf/top/a//b\r\n \"a%0A\" \na\n./a/b\n../c"),
	SEED(try_names, "\0.\0a\nb\0"),
	SEED(try_pairs,
	     "gsiftp://host/a%20*[b]** file:/c 5,10 note\n# more\n\"a b\\x01\" - -1,-1\n"),
	SEED(try_pairs, "ftp://a\1b/ file:/c"), /* a dump cannot name that host */
	SEED(try_aliases, "@pool\nfirst:2811\n[::1]\n@source\nother # remark\n"),
	{},
};
