/* gridftp.conf, braid-server's flags, and the plugin's options. */
#include <sys/stat.h>
#include <unistd.h>

#include "../../../dsi/settings.c" /* NOLINT(bugprone-suspicious-include) */
#include "../../../server/options.h"
#include "../fuzz.h"

static int load(struct options *options, int argc, char **argv)
{
	struct braid_error err = {};
	int rc = options_load(options, argc, argv, &err);

	CHECK(rc == 0 || (err.fault && *err.text));
	CHECK(rc < 0 || (options->port >= 0 && options->port <= UINT16_MAX &&
			 options->port_range.low <= options->port_range.high &&
			 !(options->perms & ~ACCESSPERMS) &&
			 (!options->chroot_path || *options->chroot_path == '/')));
	clearenv(); /* a file can set variables */
	return rc;
}

static int load_file(struct options *options, const char *text)
{
	char *argv[] = { "braid-server", "-c", "gridftp.conf", nullptr };

	write_file("gridftp.conf", text, strlen(text));
	return load(options, 3, argv);
}

/* It makes no difference how lines end. */
static void try_file(struct input input)
{
	struct options first, second;
	struct capture other;

	capture_begin(&other);
	for (const char *at = input.text; *at; at++)
		fputs(strchr("\r\n", *at) ? "\r\n" : (char[]){ *at, '\0' }, other.out);
	int rc = load_file(&first, input.text);

	CHECK(load_file(&second, capture_end(&other)) == rc);
	CHECK(first.port == second.port && first.allow_anonymous == second.allow_anonymous &&
	      same_text(first.restrict_paths, second.restrict_paths) &&
	      same_text(first.warnings, second.warnings));
	options_dispose(&first);
	options_dispose(&second);
	free(other.text);
	remove_all_files();
}

static void try_flags(struct input input)
{
	char *argv[WORDS_MAX];
	struct options options;

	load(&options, split_arguments(input.text, argv), argv);
	options_dispose(&options);
}

/* A client may choose less than the site, whose "path=" would look a name up. */
static void try_plugin(struct input input)
{
	struct settings settings = {};
	struct braid_error err;

	int rc = settings_parse(&settings, input.text, false, &err);

	CHECK(!*settings.congestion.name && !settings.mptcp && settings.path_count == 0);
	if (!strcasestr(input.text, "path="))
		CHECK(settings_parse(&settings, input.text, true, &err) == 0 || rc < 0);
}

const struct seed seeds[] = {
	SEED(try_plugin, "policy=urr, ordered=1;mptcp=0 congestion=reno"),
	SEED(try_file,
	     "\xef\xbb\xbfport 2811 # usual\r\nrestrict_paths \"RW/a\\x20b,R~\"\nthreads 4"),
	SEED(try_file, "$GLOBUS_TCP_PORT_RANGE 50000,51000\nlog_level 'ERROR, ALL'\nperms 0600\n"),
	SEED(try_file, "config_dir .\nchroot_path jail\nallow_anonymous 1\ndata_node 0\ncas 0\n"),
	SEED(try_flags, "-p\n0\n-no-chdir\n-nf\n--port-range\n1,2\n-policy\nurr\n-congestion\nbbr"),
	SEED(try_flags,
	     "-connections-max\n-1\n-d\n7\n-config-base-path\nbase\n-l\nlog\n-C\n/\n-dn"),
	{},
};
