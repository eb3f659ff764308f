/* Channels over streams, with both ends in this process. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/bundle/bundle.h"
#include "engine/net.h"
#include "engine/worker.h"
#include "sched/policy.h"
#include "unit.h"

enum { STREAMS = 4, CHANNELS = 6, SIZE = 1500000, WINDOW = 100000 };

static struct braid_bundle *ends[2];
static int spares[STREAMS]; /* with which to cut the streams */
static uint8_t source[SIZE + CHANNELS];
static const uint8_t key[BRAID_BUNDLE_KEY_SIZE] = { 1 };

static void add_stream(int *spare)
{
	struct braid_path path = { .remote.v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} } };
	int listener = braid_net_listen(&path.remote, (struct braid_port_range){}, false);
	int dialled = braid_net_dial(&path), accepted = braid_net_accept(listener, &path.local);

	*spare = dup(accepted);
	CHECK(braid_bundle_add(ends[0], dialled, true) == 0);
	CHECK(braid_bundle_add(ends[1], accepted, false) == 0);
	close(listener);
}

static void begin(struct braid_bundle_config first, struct braid_bundle_config second, int streams)
{
	CHECK(braid_bundle_new(&ends[0], &first) == 0 && braid_bundle_new(&ends[1], &second) == 0);
	for (int i = 0; i < streams; i++)
		add_stream(&spares[i]);
}

static void begin_alike(const char *policy, bool clear)
{
	struct braid_bundle_config config = { clear ? nullptr : key, clear, policy, WINDOW, 0 };

	begin(config, config, STREAMS);
	while (braid_bundle_streams(ends[0]) < STREAMS || braid_bundle_streams(ends[1]) < STREAMS)
		usleep(1000);
}

static void end(void)
{
	braid_bundle_free(ends[0]);
	braid_bundle_free(ends[1]);
}

/* Channels go both ways. */
static void *send_one(void *arg)
{
	size_t label = (size_t)((uint8_t *)arg - source);
	struct braid_sender *sender;

	CHECK(braid_sender_open(&sender, ends[label % 2], label, 1) == 0);
	for (size_t done = 0, len = 1; done < SIZE; done += len, len = len * 7 % 200003) {
		CHECK(braid_sender_send(sender, source + label + done, MIN(len, SIZE - done)) == 0);
		CHECK(braid_sender_set_weight(sender, 1 + (uint32_t)(len % 9)) == 0);
	}
	CHECK(braid_sender_finish(sender) == 0);
	braid_sender_close(sender);
	return nullptr;
}

/* One channel is read to its end while the others are not read at all, and streams are cut. */
void test_bundle_delivery(void)
{
	random_fill(source, sizeof(source));
	for (enum braid_policy policy = 0; policy < BRAID_POLICIES; policy++) {
		pthread_t threads[CHANNELS];
		unsigned seen = 0;

		begin_alike(braid_policy_name(policy), policy % 2);
		for (int i = 0; i < CHANNELS; i++)
			CHECK(pthread_create(&threads[i], nullptr, send_one, source + i) == 0);
		for (int i = 0; i < CHANNELS; i++) {
			struct braid_receiver *receiver;
			uint8_t piece[30000];
			size_t done = 0;

			CHECK(braid_receiver_accept(&receiver, ends[i % 2], -1) == 0);
			uint64_t label = braid_receiver_label(receiver);

			for (ssize_t got;
			     (got = braid_receiver_read(receiver, piece, sizeof(piece))) != 0;
			     done += (size_t)got) {
				CHECK(got > 0 &&
				      memcmp(piece, source + label + done, (size_t)got) == 0);
				if (done > SIZE / 2 && i < STREAMS - 1)
					shutdown(spares[i], SHUT_RDWR);
			}
			CHECK(done == SIZE);
			seen |= 1U << label;
			braid_receiver_close(receiver);
		}
		for (int i = 0; i < CHANNELS; i++)
			pthread_join(threads[i], nullptr);
		CHECK(seen == (1U << CHANNELS) - 1);
		end();
	}
}

static void open_pair(struct braid_sender **sender, struct braid_receiver **receiver)
{
	CHECK(braid_sender_open(sender, ends[0], 7, 1) == 0);
	CHECK(braid_sender_send(*sender, "x", 1) == 0);
	CHECK(braid_receiver_accept(receiver, ends[1], -1) == 0);
	CHECK(braid_receiver_read(*receiver, source, 9) == 1);
}

/* No end ever takes a channel that was given up for one that is whole. */
void test_bundle_failures(void)
{
	struct braid_receiver *receiver;
	struct braid_sender *sender;

	begin_alike("auto", false);
	CHECK(braid_receiver_accept(&receiver, ends[1], 10) == -EAGAIN);
	CHECK(braid_sender_open(&sender, ends[0], 0, 0) == -EINVAL);
	open_pair(&sender, &receiver);
	braid_sender_close(sender);
	CHECK(braid_receiver_read(receiver, source, 9) == -ECONNABORTED);
	braid_receiver_close(receiver);

	open_pair(&sender, &receiver);
	braid_receiver_close(receiver);
	CHECK(braid_sender_send(sender, source, SIZE) == -EPIPE);
	CHECK(braid_sender_finish(sender) == -EPIPE);
	braid_sender_close(sender);

	open_pair(&sender, &receiver);
	for (int i = 0; i < STREAMS; i++)
		shutdown(spares[i], SHUT_RDWR);
	CHECK(braid_receiver_read(receiver, source, 9) == -ECONNRESET);
	CHECK(braid_sender_finish(sender) == -ECONNRESET);
	braid_sender_close(sender);
	braid_receiver_close(receiver);
	end();
}

static void *check_mask(void *)
{
	sigset_t mask;

	CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &mask) == 0);
	CHECK(sigismember(&mask, SIGPIPE) && sigismember(&mask, SIGTERM));
	return nullptr;
}

void test_threads_take_no_signal(void)
{
	pthread_t thread;
	sigset_t mask;

	CHECK(braid_thread_start(&thread, check_mask, nullptr) == 0);
	pthread_join(thread, nullptr);
	CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &mask) == 0 && !sigismember(&mask, SIGTERM));
}

static int outcome_of(struct braid_bundle_config first, struct braid_bundle_config second)
{
	struct braid_sender *sender = nullptr;

	begin(first, second, 1);
	close(spares[0]);
	int rc = braid_sender_open(&sender, ends[0], 0, 1);

	if (rc == 0)
		rc = braid_sender_finish(sender);
	braid_sender_close(sender);
	end();
	return rc;
}

void test_bundle_refusals(void)
{
	static const uint8_t other[BRAID_BUNDLE_KEY_SIZE] = { 2 };
	const struct braid_bundle_config usual = { .key = key };
	const struct braid_bundle_config wrong[] = {
		{},
		{ .key = key, .clear = true },
		{ .key = key, .policy = "best" },
		{ .key = key, .window = 9 },
	};

	for (size_t i = 0; i < BRAID_COUNT(wrong); i++)
		CHECK(braid_bundle_new(&ends[0], &wrong[i]) == -EINVAL);
	CHECK(outcome_of(usual, (struct braid_bundle_config){ .key = other }) < 0);
	CHECK(outcome_of(usual, (struct braid_bundle_config){ .clear = true }) < 0);
	CHECK(outcome_of(usual, (struct braid_bundle_config){ .key = key, .memory = WINDOW }) ==
	      -ENOBUFS);
}
