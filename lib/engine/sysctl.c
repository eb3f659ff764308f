#include "engine/sysctl.h"

#include <stdio.h>
#include <string.h>

#include "wire/text.h"

char *braid_net_setting(const char *name, char *text, size_t size)
{
	char path[128];

	snprintf(path, sizeof(path), "/proc/sys/net/ipv4/%s", name);
	FILE *file = fopen(path, "re");

	if (!file || !fgets(text, (int)size, file))
		*text = '\0';
	if (file)
		fclose(file);
	text[strcspn(text, "\n")] = '\0';
	for (char *tab = text; (tab = strchr(tab, '\t'));)
		*tab = ' ';
	return text;
}

/* The last of such a setting's three numbers. */
static uint64_t buffer_limit(const char *name)
{
	char text[80];
	const char *last = strrchr(braid_net_setting(name, text, sizeof(text)), ' ');
	uint64_t limit = 0;

	if (last && braid_scan_word(&last, " "))
		braid_scan_number(&last, 10, INT64_MAX, &limit);
	return limit;
}

struct braid_buffer_limits braid_net_buffer_limits(void)
{
	return (struct braid_buffer_limits){ buffer_limit("tcp_wmem"), buffer_limit("tcp_rmem") };
}
