#include "options.h"

#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "util.h"
#include "wire/text.h"

enum kind { SWITCH, TEXT, NUMBER, PORT, RANGE, LEVELS, POLICY };

static const char *const placeholders[] = {
	[SWITCH] = "",	      [TEXT] = "NAME",	 [NUMBER] = "N",    [PORT] = "PORT",
	[RANGE] = "LOW,HIGH", [LEVELS] = "LIST", [POLICY] = "NAME",
};

#define FIELD(name) #name, offsetof(struct options, name)

static const struct setting {
	const char *key; /* the flag is the key with '-' for '_' */
	size_t offset;
	enum kind kind;
	const char *alias, *help;
} settings[] = {
	{ FIELD(port), PORT, "p", "port to listen on, or 0 for any (2811)" },
	{ FIELD(control_interface), TEXT, NULL, "address to listen on (all)" },
	{ FIELD(data_interface), TEXT, NULL, "address for data (the one the client reached)" },
	{ FIELD(port_range), RANGE, NULL, "ports for data (GLOBUS_TCP_PORT_RANGE, or any)" },
	{ FIELD(connections_max), NUMBER, NULL, "connections at once, or 0 for no limit (2000)" },
	{ FIELD(control_idle_timeout), NUMBER, NULL, "seconds between commands (600)" },
	{ FIELD(control_preauth_timeout), NUMBER, NULL, "seconds to log in (120)" },
	{ FIELD(allow_anonymous), SWITCH, "aa", "let anyone log in as 'anonymous' or 'ftp'" },
	{ FIELD(anonymous_user), TEXT, NULL, "their account, if started by root (nobody)" },
	{ FIELD(allow_root), SWITCH, NULL, "let a login be mapped to root" },
	{ FIELD(allow_disabled_login), SWITCH, NULL, "let in accounts that have no login shell" },
	{ FIELD(encrypt_data), SWITCH, NULL, "refuse to move data in clear" },
	{ FIELD(home_dir), TEXT, NULL, "directory that logins start in (their home)" },
	{ FIELD(policy), POLICY, NULL, BRAID_POLICY_NAMES ", unless the client chooses (auto)" },
	{ FIELD(paths), TEXT, NULL, "addresses to offer braid for its streams, with commas" },
	{ FIELD(mptcp), SWITCH, NULL, "accept multipath TCP" },
	{ FIELD(ordered), SWITCH, NULL, "write each file at rising offsets" },
	{ FIELD(log_single), TEXT, "l", "file to log to (standard error)" },
	{ FIELD(log_level), LEVELS, "d", "of ERROR, WARN, INFO, TRANSFER, DUMP, ALL (ERROR,WARN)" },
	{ FIELD(help), SWITCH, "h", "show this text" },
	{ FIELD(version), SWITCH, "v", "show the version" },
};

static char *flag_of(const struct setting *setting, char flag[32])
{
	snprintf(flag, 32, "%s", setting->key);
	for (char *at = flag; (at = strchr(at, '_'));)
		*at = '-';
	return flag;
}

static const struct setting *find(const char *word)
{
	char flag[32];

	if (*word++ != '-')
		return NULL;
	word += *word == '-';
	for (const struct setting *one = settings; one < settings + BRAID_COUNT(settings); one++)
		if (strcmp(word, flag_of(one, flag)) == 0 ||
		    (one->alias && strcmp(word, one->alias) == 0))
			return one;
	return NULL;
}

static bool assign(void *field, enum kind kind, const char *value)
{
	uint64_t number;

	switch (kind) {
	case SWITCH:
		*(bool *)field = true;
		return true;
	case TEXT:
		*(const char **)field = value;
		return *value;
	case RANGE:
		return braid_port_range_parse(value, field);
	case LEVELS:
		return log_parse_levels(value, field);
	case POLICY:
		return braid_policy_parse(value, field) == 0;
	default:
		if (!braid_parse_number(value, kind == PORT ? UINT16_MAX : INT32_MAX, &number))
			return false;
		*(unsigned *)field = (unsigned)number;
		return true;
	}
}

int options_parse(struct options *options, int argc, char **argv, struct braid_error *err)
{
	*options = (struct options){ .port = 2811,
				     .connections_max = 2000,
				     .control_idle_timeout = 600,
				     .control_preauth_timeout = 120,
				     .anonymous_user = "nobody",
				     .log_level = LOG_ERROR | LOG_WARN };
	int rc = braid_port_range_from_env(&options->port_range, err);

	for (int i = 1; i < argc && rc == 0; i++) {
		const char *flag = argv[i];
		const struct setting *setting = find(flag);

		if (!setting)
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL,
					  "unknown option '%s'; see braid-server -help", flag);
		const char *value = setting->kind == SWITCH ? "" : argv[++i];

		if (!value || !assign((char *)options + setting->offset, setting->kind, value))
			return braid_fail(err, BRAID_FAULT_USAGE, EINVAL, "%s takes %s: %s", flag,
					  placeholders[setting->kind], setting->help);
	}
	return rc;
}

void options_help(FILE *out)
{
	fputs("Usage: braid-server [OPTION...]\n"
	      "Serves files over GridFTP, in the foreground.\n\n",
	      out);
	for (const struct setting *one = settings; one < settings + BRAID_COUNT(settings); one++) {
		char flag[32], left[64];

		snprintf(left, sizeof(left), "%s%s%s-%s %s", one->alias ? "-" : "",
			 one->alias ? one->alias : "", one->alias ? ", " : "", flag_of(one, flag),
			 placeholders[one->kind]);
		fprintf(out, "  %-27s %s\n", left, one->help);
	}
	fputs("\nCredentials come from X509_USER_CERT, X509_USER_KEY, X509_CERT_DIR and GRIDMAP,\n"
	      "or from /etc/grid-security. For example:\n"
	      "  braid cred init site && . site/server.env && braid-server -p 2811\n",
	      out);
}
