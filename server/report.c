#include "report.h"

#include <inttypes.h>
#include <string.h>

#include "util.h"
#include "wire/text.h"

enum source { STAGE, EVENT, TALLY };

/* A row without help goes on with the metric above it. */
static const struct {
	const char *name, *labels;
	enum source source;
	unsigned index;
	const char *help;
} metrics[] = {
	{ "connections", "state=\"silent\"", STAGE, STAGE_SILENT, "Open control connections." },
	{ "connections", "state=\"queued\"", STAGE, STAGE_QUEUED, nullptr },
	{ "connections", "state=\"logging_in\"", STAGE, STAGE_LOGGING_IN, nullptr },
	{ "connections", "state=\"logged_in\"", STAGE, STAGE_LOGGED_IN, nullptr },
	{ "accepted_total", "", EVENT, EVENT_ACCEPTED, "Connections to the server's port." },
	{ "turned_away_total", "reason=\"denied\"", EVENT, EVENT_DENIED,
	  "Connections that the listener ended before login." },
	{ "turned_away_total", "reason=\"full\"", EVENT, EVENT_FULL, nullptr },
	{ "turned_away_total", "reason=\"user_full\"", EVENT, EVENT_USER_FULL, nullptr },
	{ "turned_away_total", "reason=\"displaced\"", EVENT, EVENT_DISPLACED, nullptr },
	{ "turned_away_total", "reason=\"timed_out\"", EVENT, EVENT_TIMED_OUT, nullptr },
	{ "logins_total", "result=\"ok\"", EVENT, EVENT_LOGIN, "Attempts to log in." },
	{ "logins_total", "result=\"failed\"", TALLY, TALLY_BAD_LOGINS, nullptr },
	{ "bytes_total", "direction=\"sent\"", TALLY, TALLY_BYTES_SENT, "Data, as it moves." },
	{ "bytes_total", "direction=\"received\"", TALLY, TALLY_BYTES_RECEIVED, nullptr },
	{ "files_total", "direction=\"sent\",result=\"ok\"", TALLY, TALLY_FILES_SENT,
	  "Transfers of files and listings that have ended." },
	{ "files_total", "direction=\"sent\",result=\"failed\"", TALLY, TALLY_FAILED_SENT,
	  nullptr },
	{ "files_total", "direction=\"received\",result=\"ok\"", TALLY, TALLY_FILES_RECEIVED,
	  nullptr },
	{ "files_total", "direction=\"received\",result=\"failed\"", TALLY, TALLY_FAILED_RECEIVED,
	  nullptr },
	{ "crashes_total", "", EVENT, EVENT_CRASH, "Processes that a signal ended unasked." },
	{ "reloads_total", "result=\"ok\"", EVENT, EVENT_RELOAD, "Rereadings of the settings." },
	{ "reloads_total", "result=\"failed\"", EVENT, EVENT_BAD_RELOAD, nullptr },
};

static void put_heading(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP braid_%s %s\n# TYPE braid_%s %s\n", name, help, name, type);
}

static void put_sample(FILE *out, const char *name, const char *labels, uint64_t value)
{
	fprintf(out, "braid_%s%s%s%s %" PRIu64 "\n", name, *labels ? "{" : "", labels,
		*labels ? "}" : "", value);
}

void report_metrics(FILE *out, const struct roster *roster)
{
	const struct visitor *login;
	uint64_t live = 0;

	for (size_t i = 0; i < BRAID_COUNT(metrics); i++) {
		enum source source = metrics[i].source;
		unsigned index = metrics[i].index;

		if (metrics[i].help)
			put_heading(out, metrics[i].name, source == STAGE ? "gauge" : "counter",
				    metrics[i].help);
		put_sample(out, metrics[i].name, metrics[i].labels,
			   source == STAGE   ? roster->counts[index]
			   : source == EVENT ? roster->events[index]
					     : roster_tally(roster, index));
	}
	TAILQ_FOREACH (login, &roster->stages[STAGE_LOGGED_IN], entry)
		live += login->seat->began_ms != 0;
	put_heading(out, "transfers", "gauge", "Logins that are moving data.");
	put_sample(out, "transfers", "", live);
	put_heading(out, "build_info", "gauge", "The server's version.");
	put_sample(out, "build_info", "version=\"" BRAID_VERSION "\"", 1);
}

static void put_transfer(FILE *out, const struct visitor *login, uint64_t began_ms)
{
	const struct seat *seat = login->seat;
	char address[BRAID_ADDRESS_TEXT], path[sizeof(seat->path)] = "";
	uint64_t now_ms = braid_now_ms(), bytes = seat->bytes;
	double seconds = (double)(now_ms - MIN(now_ms, began_ms) + 1) / 1e3;

	memcpy(path, seat->path, sizeof(path) - 1);
	fprintf(out, "%-7d %-12s %-21s %-8s %-4s %7.0f %14" PRIu64 " %8" PRIu64 " %8.1f ",
		login->pid, login->user, braid_address_format(&login->peer, address),
		*login->id ? "braid/1" : "gridftp", seat->receives ? "in" : "out", seconds, bytes,
		(uint64_t)seat->files, (double)bytes / seconds / 1e6);
	braid_put_printable(out, path);
	fputc('\n', out);
}

void report_transfers(FILE *out, const struct roster *roster, const uid_t *uid)
{
	const struct visitor *login;
	bool any = false;

	TAILQ_FOREACH (login, &roster->stages[STAGE_LOGGED_IN], entry) {
		uint64_t began_ms = login->seat->began_ms;

		if (!began_ms || (uid && *uid != login->uid))
			continue;
		if (!any)
			fprintf(out, "%-7s %-12s %-21s %-8s %-4s %7s %14s %8s %8s PATH\n", "PID",
				"USER", "CLIENT", "PROTOCOL", "WAY", "SECONDS", "BYTES", "FILES",
				"MB/s");
		any = true;
		put_transfer(out, login, began_ms);
	}
}
