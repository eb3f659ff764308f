/* A bundle's life, and what it does with the peer's notices. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/bundle/state.h"
#include "engine/worker.h"

static constexpr size_t WINDOW_MIN = 64 * BRAID_KIB;
static constexpr size_t MEMORY_DEFAULT = 1024 * BRAID_MIB;

enum { WAIT_MS = 60000, LINGER_MS = 5000, ERRNO_MAX = 4095 };

static_assert(+BRAID_BUNDLE_KEY_SIZE == BRAID_TLS_SECRET, "the key is used as it is");

static void notice_code(struct braid_codec *codec, struct notice *notice)
{
	codec->failed |= BRAID_CODE(codec, notice->number, UINT32_MAX) < BRAID_PIPES;
	BRAID_CODE(codec, notice->value, notice->type == NOTICE_CLOSE ? ERRNO_MAX : UINT64_MAX);
	BRAID_CODE(codec, notice->size, INT64_MAX);
}

int bundle_tell(struct braid_bundle *bundle, struct notice notice)
{
	struct braid_codec message = {};
	struct braid_error err;

	braid_codec_begin(&message, notice.type);
	notice_code(&message, &notice);
	int rc = braid_pipe_send(bundle->link, BRAID_PIPE_TALK, &message, false, &err);

	braid_codec_dispose(&message);
	return rc;
}

/* Returns 0, or the error to refuse the channel with. Needs the lock. */
static int take_channel(struct braid_bundle *bundle, const struct notice *notice)
{
	struct end *end;

	if (notice->size > bundle->memory - bundle->memory_used)
		return -ENOBUFS;
	int rc = end_new(&end, bundle,
			 (struct braid_channel){ .number = notice->number, .window = notice->size },
			 false);

	if (rc == 0) {
		end->label = notice->value;
		STAILQ_INSERT_TAIL(&bundle->arrivals, end, arrival);
		pthread_cond_broadcast(&bundle->changed);
	}
	return rc;
}

/* Needs the lock. A notice may be about a channel that this end has closed meanwhile. */
static void take_ending(struct braid_bundle *bundle, const struct notice *notice)
{
	int code = notice->type == NOTICE_ABANDON ? ECONNABORTED
		   : notice->type == NOTICE_CLOSE ? (int)notice->value
						  : 0;
	struct braid_channel *channel =
		braid_mux_look_up(bundle->link, notice->number, notice->type == NOTICE_CLOSE);
	struct braid_error err;

	if (!channel)
		return;
	struct end *end = BRAID_OWNER(channel, struct end, channel);

	if (code == 0 && !end->concluded) {
		end->concluded = true;
		end->sum = notice->value;
		end->size = notice->size;
	}
	if (braid_net_error(&err, -code, "go on") < 0)
		braid_mux_fail(bundle->link, &end->channel, &err);
	braid_bell_ring(&end->bell);
}

static int take_notice(struct braid_bundle *bundle, int type, struct braid_codec *message)
{
	struct notice notice = { .type = (unsigned)type };
	int refusal = 0;

	notice_code(message, &notice);
	if (message->failed || type < NOTICE_OPEN || type > NOTICE_CLOSE ||
	    (type == NOTICE_OPEN &&
	     (notice.number <= bundle->last_received || notice.size < WINDOW_MIN)))
		return -EPROTO;
	pthread_mutex_lock(&bundle->lock);
	if (type == NOTICE_OPEN) {
		bundle->last_received = notice.number;
		refusal = take_channel(bundle, &notice);
	} else {
		take_ending(bundle, &notice);
	}
	pthread_mutex_unlock(&bundle->lock);
	return refusal ? bundle_tell(bundle, (struct notice){ NOTICE_CLOSE, notice.number,
							      (uint64_t)-refusal, 0 })
		       : 0;
}

static void *read_notices(void *arg)
{
	struct braid_bundle *bundle = arg;
	struct braid_codec message = {};
	struct braid_error err;
	struct end *end;
	int rc = 0;

	while (rc == 0) {
		int type =
			braid_pipe_receive(bundle->link, BRAID_PIPE_TALK, &message, WAIT_MS, &err);

		if (type != -EAGAIN)
			rc = type < 0 ? type : take_notice(bundle, type, &message);
	}
	braid_codec_dispose(&message);
	braid_net_error(&err, rc, "go on");
	braid_mux_abort(bundle->link, &err);
	pthread_mutex_lock(&bundle->lock);
	bundle->error = rc;
	TAILQ_FOREACH (end, &bundle->ends, entry)
		braid_bell_ring(&end->bell);
	pthread_cond_broadcast(&bundle->changed);
	pthread_mutex_unlock(&bundle->lock);
	return nullptr;
}

static int start(struct braid_bundle *bundle, const struct braid_bundle_config *config)
{
	struct braid_link_config link = { .framing = &braid_framing_braid, .listener = -1 };
	struct braid_error err;

	if (!config->key != config->clear || bundle->window < WINDOW_MIN ||
	    (config->policy && braid_policy_parse(config->policy, &link.policy) < 0))
		return -EINVAL;
	int rc = config->key ? braid_tls_context_new(&bundle->tls, &err) : 0;

	if (config->key) {
		memcpy(bundle->key, config->key, sizeof(bundle->key));
		link.protection = BRAID_PROTECT_PRIVATE;
		link.security =
			(struct braid_security){ .context = bundle->tls, .key = bundle->key };
	}
	if (rc == 0)
		rc = (bundle->engine = braid_engine_new())
			     ? braid_mux_new(&bundle->link, bundle->engine, &link, nullptr, &err)
			     : -ENOMEM;
	if (rc == 0)
		rc = braid_thread_start(&bundle->thread, read_notices, bundle);
	bundle->started = rc == 0;
	return rc;
}

int braid_bundle_new(struct braid_bundle **out, const struct braid_bundle_config *config)
{
	struct braid_bundle *bundle = malloc(sizeof(*bundle));

	if (!bundle)
		return -ENOMEM;
	*bundle = (struct braid_bundle){
		.window = config->window ? config->window : BRAID_WINDOW_DEFAULT,
		.memory = config->memory ? config->memory : MEMORY_DEFAULT,
		.opening = PTHREAD_MUTEX_INITIALIZER,
		.last_sent = BRAID_PIPES - 1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.ends = TAILQ_HEAD_INITIALIZER(bundle->ends),
		.arrivals = STAILQ_HEAD_INITIALIZER(bundle->arrivals),
	};
	int rc = start(bundle, config);

	if (rc < 0)
		braid_bundle_free(bundle);
	else
		*out = bundle;
	return rc;
}

int braid_bundle_add(struct braid_bundle *bundle, int fd, bool dialled)
{
	int type = 0;

	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	if (type != SOCK_STREAM) {
		close(fd);
		return -ENOTSOCK;
	}
	fcntl(fd, F_SETFL, O_NONBLOCK);
	braid_net_tune(fd);
	return braid_mux_add_stream(bundle->link, fd, dialled);
}

int braid_bundle_streams(struct braid_bundle *bundle)
{
	struct braid_mux_state state;
	struct braid_error err;
	int rc = braid_link_error(bundle->link, &err);

	braid_mux_describe(bundle->link, &state);
	return rc < 0 ? rc : (int)state.streams;
}

void braid_bundle_free(struct braid_bundle *bundle)
{
	struct braid_error err;

	if (!bundle)
		return;
	if (bundle->started) {
		braid_pipe_linger(bundle->link, BRAID_PIPE_TALK, LINGER_MS);
		braid_net_error(&err, -ECANCELED, "go on");
		braid_mux_abort(bundle->link, &err);
		pthread_join(bundle->thread, nullptr);
	}
	for (struct end *end = TAILQ_FIRST(&bundle->ends), *next; end; end = next) {
		next = TAILQ_NEXT(end, entry);
		end_free(end);
	}
	braid_link_free(bundle->link);
	braid_engine_free(bundle->engine);
	SSL_CTX_free(bundle->tls);
	explicit_bzero(bundle->key, sizeof(bundle->key));
	free(bundle);
}
