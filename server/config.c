/* Where settings come from: a directory of files, then gridftp.conf, then the command line. */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gsi/words.h"
#include "options.h"
#include "util.h"

static int take_line(struct options *options, struct braid_words *words, struct braid_error *err)
{
	const char *key = braid_words_next(words), *value = key ? braid_words_next(words) : nullptr;

	if (value && braid_words_next(words))
		return options_refuse(
			err, "the value of %s has a blank, and so needs double quotes", key);
	if (words->unclosed_quote)
		return options_refuse(err, "a quote is not closed");
	if (!key)
		return 0;
	if (*key != '$')
		return options_set_key(options, key, value, err);
	return value && setenv(key + 1, value, 1) == 0
		       ? 0
		       : options_refuse(err, "%s needs a value", key);
}

static int read_file(struct options *options, const char *path, struct braid_error *err)
{
	struct braid_words words = { .file = fopen(path, "re") };
	int rc = 0;

	if (!words.file)
		return options_refuse(err, "cannot read %s: %m", path);
	while (rc == 0 && braid_words_next_line(&words))
		rc = take_line(options, &words, err);
	if (rc < 0) {
		const char *remedy = err->remedy;

		braid_error_set(err, err->fault, err->code, "%s, line %u: %s", path,
				words.line_number, err->text);
		err->remedy = remedy;
	} else if (ferror(words.file)) {
		rc = options_refuse(err, "cannot read %s: %m", path);
	}
	free(words.line);
	fclose(words.file);
	return rc;
}

/* Editors and package managers leave old copies behind. */
static int is_current(const struct dirent *entry)
{
	return fnmatch("@(.*|*~|*.@(bak|dpkg-@(dist|new|old)|rpm@(new|save)))", entry->d_name,
		       FNM_EXTMATCH) != 0;
}

static int read_directory(struct options *options, const char *directory, struct braid_error *err)
{
	struct dirent **entries;
	int count = scandir(directory, &entries, is_current, alphasort), rc = 0;

	if (count < 0)
		return options_refuse(err, "cannot read %s: %m", directory);
	for (int i = 0; i < count; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", directory, entries[i]->d_name);
		rc = rc < 0 ? rc : read_file(options, path, err);
		free(entries[i]);
	}
	free((void *)entries);
	return rc;
}

/* Makes a path absolute, so that it holds after a change of directory. */
static int anchor(char **path, const char *base, struct braid_error *err)
{
	char *whole;

	if (!*path || **path == '/')
		return 0;
	if (asprintf(&whole, "%s/%s", base, *path) < 0)
		return braid_no_memory(err);
	free(*path);
	*path = whole;
	return 0;
}

static int anchor_all(struct options *options, struct braid_error *err)
{
	char **const paths[] = { &options->config_file, &options->config_dir,
				 &options->pidfile,	&options->log_single,
				 &options->log_unique,	&options->log_transfer,
				 &options->banner_file, &options->login_msg_file,
				 &options->chroot_path, &options->log_json };
	char cwd[PATH_MAX] = "";

	if (!getcwd(cwd, sizeof(cwd)))
		*cwd = '\0';
	int rc = anchor(&options->config_base_path, cwd, err);

	for (size_t i = 0; i < BRAID_COUNT(paths) && rc == 0; i++)
		rc = anchor(paths[i], options->config_base_path ? options->config_base_path : cwd,
			    err);
	return rc;
}

static int read_files(struct options *options, const struct options *flags, struct braid_error *err)
{
	static const char *const usual[] = { "/etc/gridftp.conf",
					     "/etc/grid-security/gridftp.conf" };
	const char *file = flags->config_file;

	for (size_t i = 0; !file && i < BRAID_COUNT(usual); i++)
		file = access(usual[i], F_OK) == 0 ? usual[i] : nullptr;
	int rc = flags->config_dir ? read_directory(options, flags->config_dir, err) : 0;

	if (rc == 0 && file)
		rc = read_file(options, file, err);
	if (rc < 0 || !options->config_dir || flags->config_dir)
		return rc;
	/* The file names a directory, over which it still has the last word. */
	char directory[PATH_MAX];

	if (flags->config_base_path)
		rc = options_set_key(options, "config_base_path", flags->config_base_path, err);
	if (rc == 0)
		rc = anchor_all(options, err);
	snprintf(directory, sizeof(directory), "%s", options->config_dir);
	options_dispose(options);
	if (rc == 0)
		rc = read_directory(options, directory, err);
	return rc < 0 ? rc : read_file(options, file, err);
}

int options_load(struct options *options, int argc, char **argv, struct braid_error *err)
{
	struct options flags;

	options_init(options);
	options_init(&flags);
	int rc = options_set_flags(&flags, argc, argv, err);

	if (rc == 0)
		rc = anchor_all(&flags, err);
	if (rc == 0 && !flags.help && !flags.version)
		rc = read_files(options, &flags, err);
	options_dispose(&flags);
	if (rc == 0)
		rc = options_set_flags(options, argc, argv, err);
	if (rc == 0 && !options->port_range.low)
		rc = braid_port_range_from_env(&options->port_range, err);
	return rc < 0 ? rc : anchor_all(options, err);
}
