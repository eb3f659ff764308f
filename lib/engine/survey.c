/* What each stream of a link has been doing, for a trace. */
#include "engine/stream.h"

enum { PERIOD_US = 100000 };

/* What still waits in the socket does not count as moved. Needs the link's lock. */
static struct braid_reading read_stream(struct braid_stream *stream, uint64_t elapsed_us)
{
	uint64_t before = stream->surveyed, sent = stream->sent, received = stream->received;
	struct braid_sample sample;

	braid_net_sample(stream->transport.fd, stream->multipath, &sample);
	stream->surveyed = MAX(before, sent - MIN(sent, sample.queued) + received);
	return (struct braid_reading){
		.stream = stream->number,
		.local = stream->local,
		.remote = stream->remote,
		.bytes = stream->surveyed,
		.rate = (uint64_t)((double)(stream->surveyed - before) * 1e6 / (double)elapsed_us),
		.window = stream->link->mux || stream->link->config.sending ? sample.cwnd : 0,
		.unsent = sample.unsent,
		.rtt_us = sample.rtt_us,
	};
}

void braid_link_survey(struct braid_link *link, bool last, braid_reading_fn *take, void *arg)
{
	uint64_t now_us = braid_now_us(), elapsed_us = now_us - link->surveyed_us + 1, total = 0;
	struct braid_reading readings[BRAID_ACCEPTED_MAX];
	struct braid_stream *stream;
	size_t count = 0;

	if (!last && elapsed_us < PERIOD_US * 9 / 10)
		return;
	link->surveyed_us = now_us;
	pthread_mutex_lock(&link->lock);
	LIST_FOREACH (stream, &link->streams, entry) {
		if (stream->open && count < BRAID_COUNT(readings)) {
			readings[count] = read_stream(stream, elapsed_us);
			total += readings[count++].rate;
		}
	}
	pthread_mutex_unlock(&link->lock);
	while (count-- > 0) {
		readings[count].share = total ? (uint32_t)(readings[count].rate * 1000 / total) : 0;
		take(arg, &readings[count]);
	}
}
