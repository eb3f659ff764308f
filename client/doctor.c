/* braid doctor: tries what a copy needs, and names the fix for what is amiss. */
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands.h"
#include "engine/sysctl.h"
#include "gridftp.h"
#include "gsi/proxy.h"
#include "operands.h"
#include "probe.h"
#include "report.h"
#include "sched/growth.h"
#include "site.h"
#include "util.h"
#include "wire/text.h"

static constexpr double FAST_PATH = 10e9; /* bits a second */

enum { SKEW_SECONDS = 120, SHORT_SECONDS = 3600, JOIN_MS = 5000, STEP_MS = 10 };
enum { PROBE_STAGE_US = 50000, FEW_LOSSES = 2, TOLERABLE_LOSS = 200 /* one in so many */ };

struct doctor {
	struct client client;
	const struct braid_url *url;
	struct site site;
};

/* Without advice, all is well. */
[[gnu::format(printf, 3, 4)]] static void finding(const char *topic, const char *advice,
						  const char *format, ...)
{
	json_t *event = report_event("check");
	char text[1500];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (!event) {
		printf("%-6s %-12s ", advice ? "advice" : "ok", topic);
		braid_put_printable(stdout, text);
		printf("%s%s\n", advice ? "; " : "", advice ? advice : "");
		fflush(stdout);
	}
	report_set_text(event, "topic", "", topic);
	report_set_text(event, "result", "", text);
	report_set_text(event, "advice", "", advice);
	report_emit(event);
}

static bool passes(struct doctor *doctor, const char *topic, int rc, struct braid_error *err)
{
	if (rc >= 0)
		return true;
	const char *remedy = err->remedy;

	braid_error_set(err, err->fault, err->code, "%s: %s", topic, err->text);
	err->remedy = remedy;
	report_error(doctor->url->origin, doctor->url->path, err);
	return false;
}

static bool check_credentials(struct doctor *doctor)
{
	struct braid_cred cred = {};
	struct braid_error err;
	char dn[BRAID_DN_SIZE];
	int rc = braid_cred_find(&cred, &err);
	X509 *identity = rc == 0 ? braid_proxy_identity(cred.chain) : nullptr;
	long left = rc == 0 ? braid_cred_expiry(&cred) - time(nullptr) : 0;

	if (identity)
		finding("credentials",
			left < SHORT_SECONDS ? "renew it with 'braid cred proxy'" : nullptr,
			"%s, good for %ld:%02ld hours", braid_dn_subject(identity, dn), left / 3600,
			left / 60 % 60);
	braid_cred_dispose(&cred);
	return passes(doctor, "credentials", rc, &err);
}

static bool check_login(struct doctor *doctor)
{
	struct site *site = &doctor->site;
	struct braid_error err;
	int rc = site_log_in(site, &doctor->client, doctor->url, &err);

	if (rc == 0)
		finding("login", nullptr, "the server speaks %s",
			site->peer.link ? "braid/1" : "GridFTP");
	return passes(doctor, "login", rc, &err);
}

static void check_clock(struct doctor *doctor)
{
	const struct peer *peer = &doctor->site.peer;
	long ahead = peer->link ? peer->welcome.now - time(nullptr) : 0;
	struct braid_error err;

	if (!peer->link) {
		finding("clock", nullptr,
			"GridFTP does not tell its time, but the login went through");
	} else if (labs(ahead) <= SKEW_SECONDS) {
		finding("clock", nullptr, "the two clocks are %ld s apart", labs(ahead));
	} else {
		int rc = braid_fail(&err, BRAID_FAULT_CREDENTIALS, ETIME,
				    "the server's is %ld s %s this host's", labs(ahead),
				    ahead > 0 ? "ahead of" : "behind");

		passes(doctor, "clock",
		       braid_advise(&err, rc,
				    "set both by NTP, as with 'timedatectl set-ntp true'"),
		       &err);
	}
}

static void check_joins(struct doctor *doctor)
{
	struct site *site = &doctor->site;
	bool ssh = doctor->url->scheme == BRAID_SCHEME_SSH;
	struct braid_mux_state state = {};
	char address[BRAID_ADDRESS_TEXT] = "the server";

	/* One that was refused in the middle of its handshake may be told why at the next try. */
	for (int waited_ms = 0; waited_ms < JOIN_MS && !state.joined &&
				(!state.refusal.fault || state.refusal.code == EPROTO);
	     waited_ms += STEP_MS) {
		braid_mux_tend(site->peer.link);
		usleep(STEP_MS * 1000);
		braid_mux_describe(site->peer.link, &state);
	}
	if (site->config.path.remote.any.sa_family)
		braid_address_format(&site->config.path.remote, address);
	if (state.joined)
		finding("ports", nullptr, "further streams reach %s", address);
	else
		finding("ports",
			ssh ? "data will go through ssh, which is slower; open some ports in that "
			      "host's "
			      "firewall, and name them in GLOBUS_TCP_PORT_RANGE=LOW,HIGH"
			    : "copies will use one stream; have all connections from one client "
			      "reach the "
			      "same server, and check its -connections-max",
			"a further stream did not reach %s%s%s", address,
			state.refusal.fault ? ": " : "", state.refusal.text);
}

static int stop_at_first(void *arg, const struct braid_entry *entry,
			 const struct braid_error *problem, struct braid_error *err)
{
	return braid_file_error(err, -ECANCELED, "go on");
}

/* A listing goes over a data connection: first one that we make, and then one that the server does.
 */
static void check_data_ports(struct doctor *doctor, const char *directory)
{
	struct endpoint *endpoint = doctor->site.endpoint;
	struct braid_error err;

	doctor->client.warned_of_passive = true;
	for (int calls_back = 0; calls_back < 2; calls_back++) {
		doctor->client.many_files = calls_back;
		int rc = endpoint->ops->list(endpoint, place_of(directory), stop_at_first, nullptr,
					     &err);

		if (!passes(doctor, "ports", rc == -ECANCELED ? 0 : rc, &err))
			return;
	}
	if (doctor->client.passive_only)
		finding("ports",
			"downloads will need a connection for each file; open some ports in this "
			"host's firewall, and name them in GLOBUS_TCP_PORT_RANGE=LOW,HIGH",
			"the server's data ports can be reached, but it cannot connect to this "
			"host");
	else
		finding("ports", nullptr, "data connections work");
}

static void check_path_and_ports(struct doctor *doctor)
{
	struct endpoint *endpoint = doctor->site.endpoint;
	struct braid_entry entry = {};
	struct braid_error err;
	char directory[PATH_MAX];

	if (passes(doctor, "path", endpoint->ops->stat(endpoint, doctor->url->path, &entry, &err),
		   &err))
		finding("path", nullptr, "%s exists", doctor->url->path);
	snprintf(directory, sizeof(directory), "%s", S_ISDIR(entry.mode) ? doctor->url->path : "/");
	if (doctor->site.peer.link)
		check_joins(doctor);
	else
		check_data_ports(doctor, directory);
}

/* The kernel offers about half of a receive buffer as its window. */
static void check_buffers(const char *host, struct braid_buffer_limits limits, uint32_t rtt_us)
{
	uint64_t window = MIN(limits.send, limits.receive / 2);
	double rate = 8e6 * (double)window / rtt_us;
	const char *advice =
		"on a faster path than that, have root run 'braid-net tune --apply' there";

	rate *= braid_growth_start((struct braid_outlook){ .cores = 2, .rtt_us = rtt_us });
	if (window)
		finding("sockets", rate < FAST_PATH ? advice : nullptr,
			"over %.1f ms, %s's buffers let a copy start at up to %.1f Gbit/s",
			rtt_us / 1e3, host, rate / 1e9);
}

static void check_sockets(struct doctor *doctor)
{
	struct site *site = &doctor->site;
	struct braid_mux_state state = {};

	if (site->peer.link)
		braid_mux_describe(site->peer.link, &state);
	else
		state.rtt_us = braid_net_rtt_us(((struct gridftp *)site->endpoint)->control.fd);
	if (state.rtt_us == 0)
		return;
	check_buffers("this host", braid_net_buffer_limits(), state.rtt_us);
	check_buffers("the server", site->peer.welcome.limits, state.rtt_us);
}

/* Copies need no UDP, so a probe that fails is no fault. */
static void check_network(struct doctor *doctor)
{
	char text[PROBE_TEXT];
	struct sounding found;
	struct braid_error err;

	if (!doctor->site.peer.link)
		return;
	if (probe_site(&doctor->site, PROBE_STAGE_US, &found, &err) < 0)
		finding("network", err.remedy ? err.remedy : "try 'braid probe'",
			"not measured: %s", err.text);
	else
		finding("network",
			found.lost > FEW_LOSSES && found.lost * TOLERABLE_LOSS > found.datagrams
				? "that much loss slows TCP; have the path checked, and meanwhile "
				  "try --congestion=bbr"
				: nullptr,
			"%s", probe_describe(&found, text));
}

void command_doctor(const struct options *options)
{
	struct braid_url *url = operands_parse(options);
	struct doctor doctor = { .url = url };

	if (url && !braid_url_is_remote(url))
		report_usage("doctor takes the URL of a server; see 'braid doctor --help'");
	if (url && braid_url_is_remote(url)) {
		client_init(&doctor.client, options);
		doctor.client.lists = doctor.client.tries_streams = true;
		if ((url->scheme != BRAID_SCHEME_GSIFTP || check_credentials(&doctor)) &&
		    check_login(&doctor)) {
			check_clock(&doctor);
			check_path_and_ports(&doctor);
			check_sockets(&doctor);
			check_network(&doctor);
		}
		site_close(&doctor.site);
		client_dispose(&doctor.client);
	}
	operands_free(url, options);
}
