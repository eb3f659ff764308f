/* The Congestion Manager, on a fake clock. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "cm/cm.h"
#include "cm/split.h"
#include "unit.h"

static constexpr uint64_t MTU = 1000;
static constexpr uint64_t MS = 1000;
#define SECOND (1000 * MS)
#define RTT (100 * MS)

[[gnu::nonstring]] static const uint8_t token[BRAID_CM_TOKEN] = "sixteen letters.";

static bool near(uint64_t value, uint64_t goal, uint64_t percent)
{
	return value * 100 >= goal * (100 - percent) && value * 100 <= goal * (100 + percent);
}

/* Nothing is wasted, and no claim could gain but from one that has less for its weight. */
void test_split(void)
{
	for (int round = 0; round < 2000; round++) {
		struct braid_claim claims[6];
		size_t count = random_below(BRAID_COUNT(claims) + 1);
		uint64_t rate = random_below(100000), total = 0;

		for (size_t i = 0; i < count; i++)
			claims[i] = (struct braid_claim){ (uint32_t)random_below(5),
							  random_below(3) ? random_below(4) * 9000
									  : UINT64_MAX,
							  1 };
		braid_split(rate, claims, count);
		for (size_t i = 0; i < count; i++)
			total += claims[i].share;
		CHECK(total <= rate);
		for (struct braid_claim *one = claims; one < claims + count; one++) {
			CHECK(one->share <= one->limit && (one->weight || one->share == 0));
			if (one->share == one->limit || one->weight == 0)
				continue;
			CHECK(total + count > rate);
			for (struct braid_claim *other = claims; other < claims + count; other++)
				CHECK(other->share * one->weight <=
				      (one->share + 1) * other->weight);
		}
	}
	struct braid_claim huge[] = { { 3, UINT64_MAX, 0 }, { 12, UINT64_MAX, 0 } };

	braid_split(UINT64_MAX, huge, 2);
	CHECK(huge[0].share == UINT64_MAX / 5 && huge[1].share == UINT64_MAX / 5 * 4);
}

static struct braid_cm *new_manager(void)
{
	struct braid_cm *cm;

	CHECK(braid_cm_new(&cm, MTU) == 0);
	return cm;
}

static struct braid_cm_flow *open_to(struct braid_cm *cm, const char *host, struct braid_cm_app app)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET,
				  .sin_port = (uint16_t)random_below(65536) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6 };
	bool is_v4 = inet_pton(AF_INET, host, &v4.sin_addr) == 1;
	struct braid_cm_flow *flow;

	CHECK(is_v4 || inet_pton(AF_INET6, host, &v6.sin6_addr) == 1);
	CHECK(braid_cm_open(&flow, cm, is_v4 ? (void *)&v4 : (void *)&v6, &app, 0) == 0);
	return flow;
}

static uint64_t window_of(const struct braid_cm_flow *flow)
{
	struct braid_cm_state state = braid_cm_query(flow);

	return (state.rate * state.srtt_us + SECOND / 2) / SECOND;
}

/* Sends so many bytes, and is told of them a round trip later. Returns the window then. */
static uint64_t round_trip(struct braid_cm_flow *flow, uint64_t *now_us, uint64_t bytes,
			   enum braid_cm_loss loss)
{
	braid_cm_notify(flow, bytes, *now_us);
	*now_us += RTT;
	braid_cm_update(flow, bytes, bytes, loss, RTT, *now_us);
	return window_of(flow);
}

void test_cm_window(void)
{
	struct braid_cm *cm = new_manager();
	struct braid_cm_flow *flow = open_to(cm, "192.0.2.1", (struct braid_cm_app){});
	uint64_t now_us = 0;

	CHECK(braid_cm_query(flow).srtt_us == 0 && braid_cm_query(flow).rate > 0);
	CHECK(round_trip(flow, &now_us, 10 * MTU, BRAID_CM_NO_LOSS) == 20 * MTU);
	CHECK(round_trip(flow, &now_us, 20 * MTU, BRAID_CM_NO_LOSS) == 40 * MTU);
	CHECK(round_trip(flow, &now_us, 40 * MTU, BRAID_CM_TRANSIENT) == 20 * MTU);
	braid_cm_update(flow, MTU, 0, BRAID_CM_TRANSIENT, RTT, now_us + MS);
	CHECK(window_of(flow) == 20 * MTU); /* that was sent before the decrease */
	now_us += MS;
	for (int i = 0; i < 3; i++)
		round_trip(flow, &now_us, window_of(flow), BRAID_CM_NO_LOSS);
	CHECK(window_of(flow) > 229 * MTU / 10 && window_of(flow) < 231 * MTU / 10);
	CHECK(round_trip(flow, &now_us, 22 * MTU, BRAID_CM_ECN) == 11 * MTU);
	CHECK(round_trip(flow, &now_us, 11 * MTU, BRAID_CM_PERSISTENT) == MTU);
	CHECK(round_trip(flow, &now_us, MTU, BRAID_CM_NO_LOSS) == 2 * MTU);
	for (int i = 0; i < 500; i++)
		round_trip(flow, &now_us, 2 * MTU, BRAID_CM_NO_LOSS);
	CHECK(window_of(flow) == 8 * MTU); /* it grows only so far beyond what is used */
	braid_cm_free(cm);
}

void test_cm_ageing(void)
{
	struct braid_cm *cm = new_manager();
	struct braid_cm_flow *flow = open_to(cm, "192.0.2.1", (struct braid_cm_app){});
	uint64_t now_us = 0;

	for (uint64_t window = 10 * MTU; window < 640 * MTU;)
		window = round_trip(flow, &now_us, window, BRAID_CM_NO_LOSS);
	/* The smoothed round trip rises, and the half-life does not. */
	braid_cm_update(flow, 0, 0, BRAID_CM_NO_LOSS, 9 * RTT, now_us);
	uint64_t rate = braid_cm_query(flow).rate;

	CHECK(braid_cm_query(flow).srtt_us == 2 * RTT && braid_cm_query(flow).min_rtt_us == RTT);
	for (int halvings = 0; halvings < 6; halvings++) {
		now_us += RTT;
		CHECK(braid_cm_run(cm, now_us - 1) == now_us);
		CHECK(braid_cm_query(flow).rate == rate >> halvings);
		braid_cm_run(cm, now_us);
		CHECK(braid_cm_query(flow).rate == rate >> (halvings + 1));
	}
	/* Feedback was only late. */
	braid_cm_update(flow, 0, 0, BRAID_CM_NO_LOSS, 0, now_us);
	CHECK(braid_cm_query(flow).rate >= rate / 2);
	now_us += 3600 * SECOND;
	CHECK(braid_cm_run(cm, now_us) == UINT64_MAX && braid_cm_query(flow).rate == MTU);
	CHECK(round_trip(flow, &now_us, MTU, BRAID_CM_NO_LOSS) == 2 * MTU); /* by slow start */
	braid_cm_free(cm);
}

struct sender {
	struct braid_cm_flow *flow, *victim;
	uint64_t now_us, grants, rate;
};

static void note_rate(void *arg, struct braid_cm_flow *flow, uint64_t rate, uint64_t srtt_us)
{
	struct sender *sender = arg;

	CHECK(rate != sender->rate);
	sender->rate = rate;
}

void test_cm_shares(void)
{
	static const char *const hosts[] = { "192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1" };
	struct braid_cm *cm = new_manager(), *none;
	struct sender senders[3] = {};

	for (size_t i = 0; i < 3; i++) {
		senders[i].flow = open_to(cm, hosts[i],
					  (struct braid_cm_app){ &senders[i], nullptr, note_rate });
		braid_cm_update(senders[i].flow, 0, 0, BRAID_CM_NO_LOSS, RTT, 0);
	}
	braid_cm_run(cm, 0);
	CHECK(senders[0].rate == 50000 && senders[1].rate == 50000 && senders[2].rate == 100000);
	CHECK(braid_cm_set_share(senders[1].flow, 3, 0) == 0);
	braid_cm_update(senders[0].flow, MTU, 0, BRAID_CM_NO_LOSS, RTT, RTT / 2);
	braid_cm_run(cm, RTT / 2);
	CHECK(senders[0].rate == 12500 && senders[1].rate == 37500 && senders[2].rate == 100000);
	CHECK(braid_cm_set_share(senders[1].flow, 3, 20000) == 0);
	braid_cm_run(cm, RTT / 2);
	CHECK(senders[0].rate == 30000 && senders[1].rate == 20000);
	braid_cm_close(senders[1].flow);
	braid_cm_run(cm, RTT / 2);
	CHECK(senders[0].rate == 50000);
	CHECK(braid_cm_set_share(senders[0].flow, 0, 0) == -EINVAL);
	CHECK(braid_cm_new(&none, 0) == -EINVAL);
	CHECK(braid_cm_open(&senders[1].flow, cm, &(struct sockaddr){ .sa_family = AF_UNIX },
			    &(struct braid_cm_app){}, 0) == -EAFNOSUPPORT);
	braid_cm_free(cm);
}

static void close_both(void *arg, struct braid_cm_flow *flow)
{
	struct sender *sender = arg;

	sender->grants++;
	braid_cm_close(sender->victim);
	braid_cm_close(flow);
}

static void pass_up(void *arg, struct braid_cm_flow *flow)
{
	((struct sender *)arg)->grants++;
	braid_cm_notify(flow, 0, 0);
	braid_cm_request(flow);
}

void test_cm_callbacks(void)
{
	struct braid_cm *cm = new_manager();
	struct sender closer = {}, idler = {};

	idler.flow = open_to(cm, "192.0.2.1", (struct braid_cm_app){ &idler, pass_up, nullptr });
	closer.flow =
		open_to(cm, "192.0.2.1", (struct braid_cm_app){ &closer, close_both, nullptr });
	closer.victim = idler.flow;
	braid_cm_request(idler.flow);
	CHECK(braid_cm_run(cm, 0) == 0 &&
	      idler.grants > 1); /* it costs no credit, yet a run ends */
	braid_cm_request(closer.flow);
	braid_cm_request(closer.flow);
	braid_cm_run(cm, 0);
	CHECK(closer.grants == 1 && braid_cm_run(cm, SECOND) == UINT64_MAX);
	braid_cm_free(cm);
}

static void keep_probe(void *arg, const uint8_t probe[BRAID_CM_MESSAGE])
{
	memcpy(arg, probe, BRAID_CM_MESSAGE);
}

void test_cm_messages(void)
{
	struct braid_cm *cm = new_manager();
	struct braid_cm_flow *flow = open_to(cm, "192.0.2.1", (struct braid_cm_app){});
	uint8_t probe[BRAID_CM_MESSAGE + 1] = {}, response[BRAID_CM_MESSAGE];
	struct braid_cmr cmr;

	braid_cmr_open(&cmr, token);
	braid_cm_use_probes(flow, token, keep_probe, probe);
	braid_cm_notify(flow, 0x203, 0);
	braid_cmr_notify(&cmr, 0x203);
	braid_cm_run(cm, 4);
	CHECK(memcmp(probe,
		     "\1\1\0\0sixteen letters.\0\0\0\0\0\0\0\5\0\0\0\0\0\0\2\3\0\0\0\0\0\0\0",
		     BRAID_CM_MESSAGE) == 0);
	for (size_t len = 0; len <= sizeof(probe); len++)
		CHECK(len == BRAID_CM_MESSAGE ||
		      braid_cmr_respond(&cmr, probe, len, response) == -EBADMSG);
	for (size_t at = 0; at < 4 + BRAID_CM_TOKEN; at += at == 1 ? 3 : 1) {
		probe[at] ^= 1;
		CHECK(braid_cmr_respond(&cmr, probe, BRAID_CM_MESSAGE, response) == -EBADMSG);
		probe[at] ^= 1;
	}
	CHECK(braid_cmr_respond(&cmr, probe, BRAID_CM_MESSAGE, response) == 0);
	CHECK(braid_cmr_respond(&cmr, probe, BRAID_CM_MESSAGE, response) == -EALREADY);
	CHECK(braid_cmr_respond(&cmr, response, sizeof(response), probe) == -EBADMSG);
	CHECK(braid_cm_take_response(flow, probe, BRAID_CM_MESSAGE, RTT) == -EBADMSG);
	/* A wrong token, a probe that was never sent, and more than was. */
	for (size_t at = 19; at <= 35; at += 8) {
		response[at]++;
		CHECK(braid_cm_take_response(flow, response, sizeof(response), RTT) == -EBADMSG);
		response[at]--;
	}
	CHECK(braid_cm_take_response(flow, response, sizeof(response), RTT + 4) == 0);
	CHECK(braid_cm_take_response(flow, response, sizeof(response), RTT + 4) == -EALREADY);
	CHECK(braid_cm_query(flow).srtt_us == RTT && braid_cm_query(flow).received == 0x203);
	braid_cm_free(cm);
}

/* Greedy flows over a link of a megabyte a second, with a queue of one round trip. */
enum kind { DATA, PROBE, RESPONSE, KINDS };
enum { PACKETS_MAX = 2048, FLOWS = 2 };

struct faults {
	uint64_t lost, doubled, late; /* in each thousand */
};

struct path {
	struct braid_cm *cm;
	struct faults faults[KINDS];
	uint64_t now_us, busy_us, limit; /* how much each flow may send */
	uint64_t dropped, probes;	 /* datagrams */
	uint64_t burst_us, burst, longest_burst;
	struct end {
		struct path *path;
		struct braid_cm_flow *flow;
		struct braid_cmr cmr;
	} ends[FLOWS];
	size_t count;
	struct packet {
		uint64_t due_us;
		enum kind kind;
		struct end *end;
		uint8_t bytes[BRAID_CM_MESSAGE];
	} packets[PACKETS_MAX]; /* the next to arrive is the last */
};

static void carry(struct end *end, enum kind kind, const uint8_t *bytes)
{
	struct path *path = end->path;
	struct faults faults = path->faults[kind];
	struct packet packet = { path->now_us + RTT / 2, kind, end, {} };

	if (random_below(1000) < faults.lost ||
	    (kind != RESPONSE && path->busy_us > path->now_us + RTT)) {
		path->dropped += kind == DATA;
		return;
	}
	if (kind != RESPONSE) {
		path->busy_us = MAX(path->busy_us, path->now_us) + (bytes ? BRAID_CM_MESSAGE : MTU);
		packet.due_us = path->busy_us + RTT / 2;
	}
	if (bytes)
		memcpy(packet.bytes, bytes, sizeof(packet.bytes));
	for (int copies = 1 + (random_below(1000) < faults.doubled); copies > 0; copies--) {
		size_t at = path->count++;

		CHECK(at < PACKETS_MAX);
		/* Data may fall behind one probe, and a message behind several. */
		if (random_below(1000) < faults.late)
			packet.due_us += random_below(kind == DATA ? RTT / 5 : RTT);
		for (; at > 0 && path->packets[at - 1].due_us <= packet.due_us; at--)
			path->packets[at] = path->packets[at - 1];
		path->packets[at] = packet;
	}
}

static void send_data(void *arg, struct braid_cm_flow *flow)
{
	struct path *path = ((struct end *)arg)->path;

	path->burst = path->now_us == path->burst_us ? path->burst + 1 : 1;
	path->burst_us = path->now_us;
	path->longest_burst = MAX(path->longest_burst, path->burst);
	carry(arg, DATA, nullptr);
	braid_cm_notify(flow, MTU, path->now_us);
	if (braid_cm_query(flow).sent < path->limit)
		braid_cm_request(flow);
}

static void send_probe(void *arg, const uint8_t probe[BRAID_CM_MESSAGE])
{
	((struct end *)arg)->path->probes++;
	carry(arg, PROBE, probe);
}

static struct path *new_path(size_t flows, uint64_t limit)
{
	struct path *path = calloc(1, sizeof(*path));

	if (!path)
		abort();
	path->cm = new_manager();
	path->limit = limit;
	for (struct end *end = path->ends; end < path->ends + flows; end++) {
		end->path = path;
		end->flow = open_to(path->cm, "192.0.2.1",
				    (struct braid_cm_app){ end, send_data, nullptr });
		braid_cm_use_probes(end->flow, token, send_probe, end);
		braid_cmr_open(&end->cmr, token);
		braid_cm_request(end->flow);
	}
	return path;
}

static void free_path(struct path *path)
{
	braid_cm_free(path->cm);
	free(path);
}

static void arrive(struct packet packet, uint64_t now_us)
{
	uint8_t response[BRAID_CM_MESSAGE];
	struct end *end = packet.end;

	if (packet.kind == DATA)
		braid_cmr_notify(&end->cmr, MTU);
	else if (packet.kind == RESPONSE)
		CHECK(braid_cm_take_response(end->flow, packet.bytes, sizeof(response), now_us) !=
		      -EBADMSG);
	else if (braid_cmr_respond(&end->cmr, packet.bytes, sizeof(response), response) == 0)
		carry(end, RESPONSE, response);
}

/* Returns the bytes a second that arrived. */
static uint64_t play(struct path *path, uint64_t seconds)
{
	uint64_t end_us = path->now_us + seconds * SECOND;
	uint64_t before = path->ends[0].cmr.received + path->ends[1].cmr.received;

	while (path->now_us < end_us) {
		while (path->count && path->packets[path->count - 1].due_us <= path->now_us)
			arrive(path->packets[--path->count], path->now_us);
		uint64_t next_us = braid_cm_run(path->cm, path->now_us);

		CHECK(next_us >= path->now_us);
		next_us =
			MIN(next_us, path->count ? path->packets[path->count - 1].due_us : end_us);
		path->now_us = MIN(next_us, end_us);
	}
	return (path->ends[0].cmr.received + path->ends[1].cmr.received - before) / seconds;
}

void test_cm_fills_a_link(void)
{
	struct path *path = new_path(FLOWS, UINT64_MAX);

	CHECK(braid_cm_set_share(path->ends[1].flow, 3, 0) == 0);
	play(path, 5);
	path->dropped = path->probes = path->longest_burst = 0;
	CHECK(play(path, 60) > 950000);
	CHECK(near(path->ends[1].cmr.received, 3 * path->ends[0].cmr.received, 2));
	CHECK(path->dropped > 0 && path->dropped < 60 && path->longest_burst == 2);
	CHECK(path->probes <= 60 * SECOND / RTT * 4 * FLOWS);

	/* With no responses it all but stops, and then it comes back. */
	path->faults[RESPONSE].lost = 1000;
	play(path, 5);
	CHECK(play(path, 10) <= MTU + MTU / 10);
	path->faults[RESPONSE].lost = 0;
	play(path, 4);
	CHECK(play(path, 10) > 800000);
	free_path(path);
}

void test_cm_counts_losses(void)
{
	/* Reno's rate at 1% loss is 1.22 * MTU / (RTT * 0.1), however many flows there are. */
	for (size_t flows = 1; flows <= FLOWS; flows++) {
		struct path *path = new_path(flows, UINT64_MAX);

		path->faults[DATA].lost = 10;
		CHECK(near(play(path, 200), 122000, 15));
		free_path(path);
	}
	for (int round = 0; round < 20; round++) {
		struct path *path = new_path(1, 300 * MTU);

		path->faults[DATA].lost = 50;
		path->faults[PROBE] = path->faults[RESPONSE] = (struct faults){ 300, 200, 0 };
		path->faults[RESPONSE].late = 200;
		play(path, 200);
		struct braid_cm_state state = braid_cm_query(path->ends[0].flow);

		CHECK(state.lost == path->dropped * MTU && state.lost > 0);
		CHECK(state.received == path->ends[0].cmr.received && state.sent == 300 * MTU);
		CHECK(braid_cm_run(path->cm, path->now_us) == UINT64_MAX);
		free_path(path);
	}
}

/* None of these is congestion, so the link stays busy. */
void test_cm_survives_its_messages(void)
{
	static const struct faults cases[][KINDS] = {
		{ [PROBE].lost = 200 },	      { [RESPONSE].lost = 200 }, { [PROBE].doubled = 500 },
		{ [RESPONSE].doubled = 500 }, { [PROBE].late = 20 },	 { [RESPONSE].late = 200 },
		{ [DATA].doubled = 10 },      { [DATA].late = 2 },
	};

	for (size_t i = 0; i < BRAID_COUNT(cases); i++) {
		struct path *path = new_path(1, UINT64_MAX);

		memcpy(path->faults, cases[i], sizeof(path->faults));
		play(path, 5);
		uint64_t rate = play(path, 20);

		fprintf(stderr, "case %zu: %ju bytes a second\n", i, (uintmax_t)rate);
		CHECK(rate > 850000);
		free_path(path);
	}
}
