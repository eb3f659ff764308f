#include <string.h>
#include <strings.h>

#include "dsi.h"
#include "wire/text.h"

#define refuse(err, ...) braid_fail(err, BRAID_FAULT_USAGE, EINVAL, __VA_ARGS__)

static int add_path(struct settings *settings, const char *name, struct braid_error *err)
{
	if (settings->path_count == BRAID_PATHS_MAX)
		return refuse(err, "path can be given up to %d times", BRAID_PATHS_MAX);
	int rc = braid_net_resolve_offer(name, &settings->paths[settings->path_count], err);

	settings->path_count += rc == 0;
	return rc;
}

static bool is_switch(const char *word, const char *name, bool *value)
{
	if (!braid_scan_word(&word, name) ||
	    (*word && strcmp(word, "=0") != 0 && strcmp(word, "=1") != 0))
		return false;
	*value = strcmp(word, "=0") != 0;
	return true;
}

static int set(struct settings *settings, const char *word, bool by_site, struct braid_error *err)
{
	if (braid_scan_word(&word, "policy="))
		return braid_policy_parse(word, &settings->policy) == 0
			       ? 0
			       : refuse(err, "policy takes " BRAID_POLICY_NAMES);
	if (is_switch(word, "ordered", &settings->ordered))
		return 0;
	if (by_site && braid_scan_word(&word, "congestion="))
		return braid_congestion_parse(word, &settings->congestion)
			       ? braid_congestion_check_for_all(&settings->congestion, err)
			       : refuse(err, "congestion takes " BRAID_CONGESTION_NAMES);
	if (by_site && is_switch(word, "mptcp", &settings->mptcp))
		return settings->mptcp ? braid_net_check_multipath(err) : 0;
	if (by_site && braid_scan_word(&word, "path="))
		return add_path(settings, word, err);
	return refuse(err, "the options are policy=NAME%s",
		      by_site ? ", congestion=NAME, ordered, mptcp and path=ADDRESS"
			      : " and ordered");
}

int settings_parse(struct settings *settings, const char *text, bool by_site,
		   struct braid_error *err)
{
	static const char separators[] = ",; \t";
	struct settings changed = *settings;
	char word[256];
	int rc = 0;

	while (rc == 0 && *(text += strspn(text, separators))) {
		int len = (int)strcspn(text, separators);

		snprintf(word, sizeof(word), "%.*s", len, text);
		rc = set(&changed, word, by_site, err);
		text += len;
	}
	if (rc == 0)
		*settings = changed;
	return rc;
}
