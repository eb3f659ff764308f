#include "engine/greeting.h"

#include <string.h>
#include <unistd.h>

#include "error.h"
#include "wire/ftp.h"

enum { NOISE_MAX = 65536 };

ssize_t braid_greeting_await(struct braid_greeting *greeting, int fd)
{
	while (!greeting->refused) {
		char byte;
		bool last;
		ssize_t got = read(fd, &byte, 1);

		if (got <= 0)
			return got < 0 ? braid_errno() : 0;
		greeting->refused = ++greeting->total > NOISE_MAX;
		if (byte != '\n' && byte != '\r' && greeting->len + 1 < sizeof(greeting->line))
			greeting->line[greeting->len++] = byte;
		greeting->line[greeting->len] = '\0';
		if (byte != '\n')
			continue;
		int class = braid_ftp_reply_code(greeting->line, &last) / 100;

		if (class == 2 && last && strstr(greeting->line, "braid"))
			return 1;
		greeting->refused |= greeting->heeds_refusals && (class == 4 || class == 5);
		greeting->len = 0;
	}
	return -ECONNREFUSED;
}
