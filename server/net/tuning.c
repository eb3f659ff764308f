/* TCP's settings for long, fast paths. All belong to one network namespace. The values that they
 * replace are kept under /run, so both are forgotten at a reboot. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/sysctl.h"
#include "net.h"
#include "util.h"

#define SAVED_DIRECTORY "/run/braid-net"

static const struct advice {
	const char *name;
	unsigned long values[3]; /* one, unless the last is set; a site's higher buffers are kept */
} advice[] = {
	/* The middle value bounds a new connection's first round trips, which RCP would fill. */
	{ "tcp_rmem", { 4096, 4 << 20, 256 << 20 } },
	{ "tcp_wmem", { 4096, 4 << 20, 256 << 20 } },
	{ "tcp_mtu_probing", { 1 } },
	{ "tcp_slow_start_after_idle", {} },
};

static int write_setting(const char *name, const char *text, struct braid_error *err)
{
	char path[128];

	snprintf(path, sizeof(path), "/proc/sys/net/ipv4/%s", name);
	FILE *file = fopen(path, "we");

	if (file)
		fputs(text, file);
	if (file && fclose(file) == 0)
		return 0;
	int code = -braid_errno();

	return braid_fail(err, BRAID_FAULT_NETWORK, code, "cannot set net.ipv4.%s: %s", name,
			  strerror(code));
}

static char *advised(const struct advice *one, char text[SETTING_TEXT])
{
	char now[SETTING_TEXT], *cursor = braid_net_setting(one->name, now, sizeof(now)),
				*end = text;

	sprintf(text, "%lu", *one->values);
	for (size_t i = 0; one->values[2] && i < BRAID_COUNT(one->values); i++) {
		unsigned long value = strtoul(cursor, &cursor, 10);

		end += sprintf(end, "%s%lu", i ? " " : "", MAX(value, one->values[i]));
	}
	return text;
}

static char *saved_path(char path[SETTING_TEXT])
{
	struct stat namespace = {};

	stat("/proc/self/ns/net", &namespace);
	snprintf(path, SETTING_TEXT, SAVED_DIRECTORY "/tuning-%ju.json",
		 (uintmax_t)namespace.st_ino);
	return path;
}

int tuning_apply(struct braid_error *err)
{
	char path[SETTING_TEXT], text[SETTING_TEXT];
	json_t *old = json_object();
	int rc = 0;

	for (size_t i = 0; i < BRAID_COUNT(advice); i++)
		json_object_set_new(
			old, advice[i].name,
			json_string(braid_net_setting(advice[i].name, text, sizeof(text))));
	mkdir(SAVED_DIRECTORY, 0755);
	if (access(saved_path(path), F_OK) < 0 && json_dump_file(old, path, 0) < 0)
		rc = braid_file_error(err, braid_errno(),
				      "save the old values in " SAVED_DIRECTORY);
	json_decref(old);
	for (size_t i = 0; rc == 0 && i < BRAID_COUNT(advice); i++)
		rc = write_setting(advice[i].name, advised(&advice[i], text), err);
	return rc;
}

int tuning_undo(struct braid_error *err)
{
	char path[SETTING_TEXT];
	json_t *old = json_load_file(saved_path(path), 0, nullptr);
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < BRAID_COUNT(advice); i++) {
		const char *text = json_string_value(json_object_get(old, advice[i].name));

		rc = text ? write_setting(advice[i].name, text, err) : 0;
	}
	json_decref(old);
	if (rc == 0)
		unlink(path);
	return rc;
}

json_t *tuning_status(void)
{
	char now[SETTING_TEXT], text[SETTING_TEXT], key[64];
	json_t *status = json_object();

	for (const struct advice *one = advice; one < advice + BRAID_COUNT(advice); one++) {
		snprintf(key, sizeof(key), "net.ipv4.%s", one->name);
		json_object_set_new(status, key,
				    json_pack("{s:s, s:s}", "now",
					      braid_net_setting(one->name, now, sizeof(now)),
					      "advised", advised(one, text)));
	}
	return status;
}
