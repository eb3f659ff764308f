/* braid probe: the rate, round trip and loss of the path to a server. */
#include "probe.h"

#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "operands.h"
#include "report.h"

enum { STAGE_US = 2000000 };

static int sound(const union braid_address *address, const uint8_t *token, uint64_t stage_us,
		 struct sounding *found, struct braid_error *err)
{
	char text[BRAID_ADDRESS_TEXT];
	int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int rc = braid_checked(fd < 0 ? fd : connect(fd, &address->any, sizeof(*address)));

	if (rc == 0)
		rc = sound_path(fd, token, stage_us, found);
	if (fd >= 0)
		close(fd);
	if (rc == 0)
		return 0;
	const char *cause = rc == -ETIMEDOUT ? "no answer" : strerror(-rc);

	braid_address_format(address, text);
	if (found->rtt_us)
		return braid_fail(err, BRAID_FAULT_NETWORK, -rc, "UDP stopped reaching %s: %s",
				  text, cause);
	return braid_advise(
		err,
		braid_fail(err, BRAID_FAULT_NETWORK, -rc, "UDP does not reach %s: %s", text, cause),
		"have the firewalls pass UDP to that host's data ports (GLOBUS_TCP_PORT_RANGE); "
		"copies do not need it");
}

/* As with streams, datagrams go only to the host that the user named. */
int probe_site(struct site *site, uint64_t stage_us, struct sounding *found,
	       struct braid_error *err)
{
	union braid_address address = site->config.path.remote;
	struct responder responder;
	struct braid_error ignored;

	*found = (struct sounding){};
	if (!site->peer.link)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_NETWORK, EPROTO,
					       "this login speaks GridFTP, which has no probes"),
				    "probe a gsiftp:// URL of braid-server, or HOST: over ssh");
	if (!address.any.sa_family && site->ssh.address_count)
		address = site->ssh.addresses[0];
	if (!address.any.sa_family)
		return braid_advise(err,
				    braid_fail(err, BRAID_FAULT_NETWORK, EHOSTUNREACH,
					       "only ssh knows the way to that host"),
				    "probe it from a host that can look up its name");
	int rc = peer_open_responder(&site->peer, &responder, err);

	if (rc < 0)
		return rc;
	braid_address_set_port(&address, responder.port);
	rc = sound(&address, responder.token, stage_us, found, err);
	peer_close_responder(&site->peer, &ignored);
	return rc;
}

static double loss_of(const struct sounding *found)
{
	return found->datagrams ? (double)found->lost / (double)found->datagrams : 0;
}

char *probe_describe(const struct sounding *found, char text[PROBE_TEXT])
{
	snprintf(text, PROBE_TEXT, "%.1f Mbit/s, round trip %.2f ms, %.1f%% loss (%ju of %ju)",
		 (double)found->rate * 8 / 1e6, (double)found->rtt_us / 1e3, 100 * loss_of(found),
		 (uintmax_t)found->lost, (uintmax_t)found->datagrams);
	return text;
}

static void show(const struct sounding *found)
{
	json_t *event = report_event("probe");
	char text[PROBE_TEXT];

	if (!event) {
		puts(probe_describe(found, text));
		return;
	}
	report_set_number(event, "bytes_per_second", found->rate);
	report_set_number(event, "round_trip_us", found->rtt_us);
	json_object_set_new(event, "loss", json_real(loss_of(found)));
	report_set_number(event, "datagrams", found->datagrams);
	report_set_number(event, "lost", found->lost);
	report_set_number(event, "bytes", found->bytes);
	report_emit(event);
}

static void probe(const struct options *options, const struct braid_url *url)
{
	struct site site = {};
	struct sounding found;
	struct braid_error err;
	struct client client;

	client_init(&client, options);
	client.tries_streams = true;
	if (site_log_in(&site, &client, url, &err) < 0 ||
	    probe_site(&site, STAGE_US, &found, &err) < 0)
		report_error(url->origin, url->path, &err);
	else
		show(&found);
	site_close(&site);
	client_dispose(&client);
}

void command_probe(const struct options *options)
{
	struct braid_url *url = operands_parse(options);

	if (url && braid_url_is_remote(url))
		probe(options, url);
	else if (url)
		report_usage("probe takes the URL of a server; see 'braid probe --help'");
	operands_free(url, options);
}
