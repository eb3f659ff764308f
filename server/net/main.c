/* braid-net's command line. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "kernel/vrtt.h"
#include "net.h"
#include "util.h"
#include "wire/text.h"

static const char help[] =
	"Usage: braid-net VERB [OPTION]...\n"
	"Sets up the kernel's side of braid, until the next reboot. Any verb can be repeated.\n\n"
	"  load [--multiplier N] [--cap RATE] [--cgroup DIRECTORY]\n"
	"        load the controls of 'braid cp --congestion combined' and 'rcp', and the shim\n"
	"  unload\n"
	"        undo all that the other verbs have done\n"
	"  status [--json]\n"
	"        show what is in place, with its statistics\n"
	"  shim [--cap RATE] [--cgroup DIRECTORY] | shim --off\n"
	"        attach RCP's shim to one cgroup (the root), or cap its senders (10gbit)\n"
	"  router DEVICE --rate RATE [--buffer MILLISECONDS] | router DEVICE --off\n"
	"        make DEVICE an RCP router for what leaves by it\n"
	"  qdisc DEVICE afcd|fall [--rate RATE] [PARAMETER]... | qdisc DEVICE --off\n"
	"        queue fairly on DEVICE; the parameters are target (afcd) or rtt (fall),\n"
	"        interval, limit, and ecn or noecn, as in tc\n"
	"  tune [--json] | tune --apply | tune --off\n"
	"        show, apply or undo TCP's settings for long, fast paths\n"
	"  share [USER=WEIGHT]...\n"
	"        keep running, and split each path among this host's jobs by --job-weight; a\n"
	"        user's jobs weigh no more than WEIGHT together (10), and '*' is all others\n\n"
	"A RATE is from 100kbit to 1tbit, such as 950mbit or 100gbit.\n";

static void put_fields(json_t *fields)
{
	const char *key;
	json_t *value;

	json_object_foreach (fields, key, value) {
		printf(" %s=", key);
		json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_COMPACT);
	}
	putchar('\n');
}

/* A line for each member. Takes the object. */
static int show(json_t *status, const struct request *request)
{
	const char *key;
	json_t *fields;

	if (request->json) {
		json_dumpf(status, stdout, 0);
		putchar('\n');
	}
	json_object_foreach (request->json ? nullptr : status, key, fields) {
		printf("%s:", key);
		put_fields(fields);
	}
	json_decref(status);
	return 0;
}

static int run_load(const struct request *request, struct braid_error *err)
{
	struct braid_error ignored;
	bool was_loaded = controls_are_loaded();
	int rc = controls_load(request, err);

	if (rc == 0)
		rc = shim_attach(request, err);
	if (rc < 0 && !was_loaded)
		controls_unload(&ignored);
	return rc;
}

static int run_unload(const struct request *request, struct braid_error *err)
{
	return shim_detach(err) < 0 || controls_unload(err) < 0 || tuning_undo(err) < 0
		       ? -err->code
		       : queues_clear_all(err);
}

static int run_status(const struct request *request, struct braid_error *err)
{
	json_t *status =
		json_pack("{s:o, s:o}", "controls", controls_status(), "shim", shim_status());
	json_t *devices = queues_status(), *fields;
	const char *device;
	char key[64];

	json_object_foreach (devices, device, fields) {
		snprintf(key, sizeof(key), "device %s", device);
		json_object_set(status, key, fields);
	}
	json_decref(devices);
	return show(status, request);
}

static int run_shim(const struct request *request, struct braid_error *err)
{
	return request->off ? shim_detach(err) : run_load(request, err);
}

static int run_router(const struct request *request, struct braid_error *err)
{
	return request->off ? queues_clear(*request->operands, err)
			    : queues_set_router(request, err);
}

static int run_qdisc(const struct request *request, struct braid_error *err)
{
	return request->off ? queues_clear(*request->operands, err)
			    : queues_set_discipline(request, err);
}

static int run_tune(const struct request *request, struct braid_error *err)
{
	return request->off	? tuning_undo(err)
	       : request->apply ? tuning_apply(err)
				: show(tuning_status(), request);
}

static const struct verb {
	const char *name;
	verb_fn *run;
	int least, most;     /* operands */
	const char *letters; /* of its options */
} verbs[] = {
	{ "load", run_load, 0, 0, "mcg" },     { "unload", run_unload, 0, 0, "" },
	{ "status", run_status, 0, 0, "j" },   { "shim", run_shim, 0, 0, "cgo" },
	{ "router", run_router, 1, 1, "rbo" }, { "qdisc", run_qdisc, 1, INT_MAX, "ro" },
	{ "tune", run_tune, 0, 0, "jao" },     { "share", share_run, 0, INT_MAX, "" },
};

static const struct option options[] = {
	{ "multiplier", 1, nullptr, 'm' },
	{ "cap", 1, nullptr, 'c' },
	{ "cgroup", 1, nullptr, 'g' },
	{ "rate", 1, nullptr, 'r' },
	{ "buffer", 1, nullptr, 'b' },
	{ "off", 0, nullptr, 'o' },
	{ "apply", 0, nullptr, 'a' },
	{ "json", 0, nullptr, 'j' },
	{},
};

/* As in tc: bits a second, in powers of 1000. */
static bool parse_rate(const char *text, uint64_t *bytes)
{
	static const char *const units[] = { "bit", "kbit", "mbit", "gbit", "tbit" };
	char *unit;
	double bits = strtod(text, &unit);
	size_t power = 0;

	for (; power < BRAID_COUNT(units) && strcasecmp(unit, units[power]) != 0; power++)
		bits *= 1000;
	if (power == BRAID_COUNT(units) || !(bits >= 1e5 && bits <= 1e12))
		return false;
	*bytes = (uint64_t)(bits / 8);
	return true;
}

static int take_option(struct request *request, int letter, struct braid_error *err)
{
	request->off |= letter == 'o';
	request->apply |= letter == 'a';
	request->json |= letter == 'j';
	if (letter == 'g')
		request->cgroup = optarg;
	if (letter == 'm' &&
	    (!braid_parse_number(optarg, BRAID_VRTT_MULTIPLIER_MAX, &request->multiplier) ||
	     !request->multiplier))
		return net_refuse(err, "--multiplier is from 1 to %d", BRAID_VRTT_MULTIPLIER_MAX);
	if (letter == 'b' &&
	    (!braid_parse_number(optarg, 10000, &request->buffer_ms) || !request->buffer_ms))
		return net_refuse(err, "--buffer is from 1 to 10000 milliseconds");
	if ((letter == 'c' || letter == 'r') &&
	    !parse_rate(optarg, letter == 'c' ? &request->cap : &request->rate))
		return net_refuse(err, "a rate is from 100kbit to 1tbit, with such a unit");
	return 0;
}

static int run(int argc, char **argv, struct braid_error *err)
{
	const struct verb *verb = verbs;
	struct request request = {};

	while (verb < verbs + BRAID_COUNT(verbs) && (!argc || strcmp(*argv, verb->name) != 0))
		verb++;
	if (verb == verbs + BRAID_COUNT(verbs))
		return net_refuse(err, "the first word must be a verb");
	for (int letter; (letter = getopt_long(argc, argv, ":", options, nullptr)) >= 0;) {
		if (letter == ':')
			return net_refuse(err, "%s needs a value", argv[optind - 1]);
		if (!strchr(verb->letters, letter))
			return net_refuse(err, "%s does not take such an option", verb->name);
		if (take_option(&request, letter, err) < 0)
			return -err->code;
	}
	request.operands = argv + optind;
	request.count = argc - optind;
	if (request.count < verb->least || request.count > verb->most)
		return net_refuse(err, "%s takes %s", verb->name,
				  verb->least ? "one device" : "only options");
	if (geteuid() != 0 && verb->run != share_run &&
	    (verb->run != run_tune || request.apply || request.off))
		return braid_fail(err, BRAID_FAULT_CREDENTIALS, EPERM, "%s needs root", verb->name);
	return verb->run(&request, err);
}

int main(int argc, char **argv)
{
	struct braid_error err;

	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			return fputs(help, stdout) < 0;
		if (strcmp(argv[i], "--version") == 0)
			return puts("braid-net " BRAID_VERSION) < 0;
	}
	if (run(argc - 1, argv + 1, &err) == 0)
		return 0;
	if (!err.remedy && err.fault == BRAID_FAULT_USAGE)
		err.remedy = "see 'braid-net --help'";
	braid_put_error(stderr, "braid-net", &err);
	return (int)err.fault;
}
