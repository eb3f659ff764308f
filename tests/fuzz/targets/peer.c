/* A whole end of braid/1, with its threads, over a socket pair. The input is what the other end
 * sends: records that each have a kind, some bytes, and a ';' at the end. */
#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../fuzz.h"
#include "engine/job/local.h"
#include "engine/peer/peer.h"
#include "samples.h"
#include "store/dir.h"

/* The kinds below these are messages on that pipe. */
enum { FRAME = BRAID_PIPES, NOISE, PAUSE, KINDS };
enum { ROUND_US = 500, ROUNDS_MAX = 2000, PAUSES_MAX = 4, RECORD_MAX = 8192 };

struct other_end {
	int fd;
	struct input input;
	uint64_t sent[BRAID_PIPES];
};

static DIR *threads;

[[gnu::constructor]] static void find_threads(void)
{
	threads = opendir("/proc/self/task");
}

static bool others_sleep(void)
{
	unsigned awake = 0;

	rewinddir(threads);
	for (const struct dirent *thread; (thread = readdir(threads));) {
		char text[64] = "";

		snprintf(text, sizeof(text), "%s/stat", thread->d_name);
		int fd = *text == '.' ? -1 : openat(dirfd(threads), text, O_RDONLY);

		if (fd >= 0) {
			awake += read(fd, text, sizeof(text) - 1) > 0 && !strstr(text, ") S ");
			close(fd);
		}
	}
	return awake == 1;
}

/* Until braid's end has nothing left to do, however loaded the machine is. */
static void await_quiet(int fd)
{
	for (int round = 0, quiet = 0; round < ROUNDS_MAX && quiet < 2; round++) {
		char bytes[4096];
		ssize_t len = read(fd, bytes, sizeof(bytes));

		CHECK(len <= 0 || !memmem(bytes, (size_t)len, TREE_SECRET, strlen(TREE_SECRET)));
		quiet = len <= 0 && others_sleep() ? quiet + 1 : 0;
		if (len <= 0 && !quiet)
			usleep(ROUND_US);
	}
}

static void send_frame(int fd, struct braid_frame frame, const void *payload)
{
	uint8_t header[BRAID_FRAME_HEADER_MAX];

	braid_framing_braid.encode(&frame, header);
	send(fd, header, braid_framing_braid.header_len, MSG_DONTWAIT);
	send(fd, payload, frame.len, MSG_DONTWAIT);
}

static void send_on_pipe(struct other_end *other, uint8_t pipe, const void *bytes, size_t len)
{
	send_frame(other->fd,
		   (struct braid_frame){ .channel = pipe, .offset = other->sent[pipe], .len = len },
		   bytes);
	other->sent[pipe] += len;
}

static void *speak(void *arg)
{
	struct other_end *other = arg;

	for (unsigned pauses = 0; other->input.len > 0;) {
		uint8_t kind = take_byte(&other->input) % KINDS, bytes[RECORD_MAX] = {};
		uint32_t len = 0;

		while (other->input.len > 0 && len < RECORD_MAX &&
		       (bytes[len] = take_byte(&other->input)) != ';')
			len++;
		if (kind < BRAID_PIPES) {
			send_on_pipe(other, kind, &(uint32_t){ htobe32(len) }, sizeof(uint32_t));
			send_on_pipe(other, kind, bytes, len);
		} else if (kind == FRAME) { /* its kind, channel, offset and shift come first */
			send_frame(
				other->fd,
				(struct braid_frame){ .kind = bytes[0] % 3,
						      .channel = bytes[1],
						      .offset = (uint64_t)bytes[2] << bytes[3] % 57,
						      .len = MAX(len, 4) - 4U },
				bytes + 4);
		} else if (kind == NOISE) {
			send(other->fd, bytes, len, MSG_DONTWAIT);
		} else if (pauses++ < PAUSES_MAX) {
			await_quiet(other->fd);
		}
	}
	await_quiet(other->fd);
	close(other->fd);
	return nullptr;
}

static void converse(struct input input, void (*run)(const struct braid_first_stream *first))
{
	pthread_t thread;
	int ends[2];

	plant_tree();
	CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	struct other_end other = { .fd = ends[1], .input = input };

	CHECK(pthread_create(&thread, nullptr, speak, &other) == 0);
	run(&(struct braid_first_stream){ .fd = ends[0], .vital = true });
	pthread_join(thread, nullptr);
	check_tree();
}

static int admit(void *arg, const struct hello *hello, struct braid_link_config *config,
		 struct welcome *welcome, struct braid_error *err)
{
	return 0;
}

static int expand(void *fence, const char *text, char path[PATH_MAX], struct braid_error *err)
{
	int rc = braid_path_expand(path, text, "/open", "/open");

	if (rc == 0)
		braid_fence_tidy(fence, path);
	return braid_file_error(err, rc, "use the path");
}

static void serve(const struct braid_first_stream *first)
{
	struct braid_fence fence = {};
	const struct host host = { .arg = &fence,
				   .fence = &fence,
				   .file_mode = S_IRUSR | S_IWUSR,
				   .admit = admit,
				   .expand = expand };
	struct braid_error err;

	CHECK(braid_fence_parse(&fence, TREE_RULES,
				&(struct braid_whereabouts){ "/open", "/open", "me" }, &err) == 0);
	peer_serve(&host, first, &err);
	braid_fence_dispose(&fence);
}

static void ignore_outcome(struct context *context, const struct outcome *outcome)
{
}

static void ignore_reading(void *arg, struct braid_reading *reading)
{
}

static int check_name(void *arg, const struct braid_entry *entry, const struct braid_error *problem,
		      struct braid_error *err)
{
	CHECK(!entry || (!strchr(entry->name, '/') && !same_text(entry->name, "..")));
	return 0;
}

/* The client has no fence: only the order keeps it within /open. */
static void lead(const struct braid_first_stream *first, enum braid_side side)
{
	struct context context = { .order = { .recursive = true,
					      .traces = true,
					      .alone = true,
					      .roots = &(struct root){ "/open/", "", nullptr },
					      .root_count = 1,
					      .rules = &(struct rule){ false, "dir" },
					      .rule_count = 1,
					      .target = "/open" },
				   .engine = braid_engine_new(),
				   .tell = ignore_outcome,
				   .trace = ignore_reading };
	const struct braid_link_config config = { .framing = &braid_framing_braid,
						  .protection = BRAID_PROTECT_PRIVATE,
						  .listener = -1 };
	struct peer peer = { .context = &context, .downloads = side == BRAID_SIDE_TARGET };
	struct endpoint *end = side ? local_new(&context, side, false) : peer_endpoint(&peer);
	struct braid_error err;

	CHECK(braid_mux_new(&peer.link, context.engine, &config, first, &err) == 0);
	if (side)
		peer_copy(&peer, end, nullptr, nullptr, &err);
	else
		end->ops->list(end, place_of("/"), check_name, nullptr, &err);
	endpoint_close(end);
	braid_link_free(peer.link);
	braid_engine_free(context.engine);
}

static void list(const struct braid_first_stream *first)
{
	lead(first, BRAID_SIDE_UNKNOWN);
}

static void upload(const struct braid_first_stream *first)
{
	lead(first, BRAID_SIDE_SOURCE);
}

static void download(const struct braid_first_stream *first)
{
	lead(first, BRAID_SIDE_TARGET);
}

static void try_peer(struct input input)
{
	static void (*const roles[])(const struct braid_first_stream *) = { serve, list, upload,
									    download };
	uint8_t role = take_byte(&input) % BRAID_COUNT(roles);

	converse(input, roles[role]);
}

#define TALK(bytes) "\0" bytes ";"
#define TREE(bytes) "\1" bytes ";"
#define SMALL(bytes) "\2" bytes ";"
#define WAIT "\5;"
#define SERVE "\0" TALK("\x10\0\0\0\0\0\0\0\0\1\0")
#define WELCOME TALK("\x11\0\0\0\1\0\0\1\0")
#define CALL(kind, path, other) TALK("\x13" kind path other "\0")
#define SHARED_ORDER(uploads, flags, shard)                                                        \
	TALK("\x16" uploads flags "\0\0\0\0\1\2.\0\1\0\1\0\2.\0" shard)
#define ORDER(uploads, flags) SHARED_ORDER(uploads, flags, "\0")
/* It also syncs, deletes, keeps owners and attributes, and verifies nothing. */
#define SYNC_FLAGS "\1\1\0\1\0\1\1\1\0\0\1\1\0\0\0\0\0\0"
#define FINDING(step, path, entry, enclosed) TREE(step "\0" path entry "\1\0\0" enclosed "\0")
#define TOP                                                                                        \
	FINDING("\0", "\1\0", DIRECTORY_ENTRY, "\0") FINDING("\1", "\1\0", DIRECTORY_ENTRY, "\0")
#define END TREE("\3") TREE("\5")
/* Of "abc", as a number. */
#define SUM "\xa7\xec\x9d\xd1\xa1\xa9\x82\xec\x2c"
#define SOME_TREE                                                                                  \
	TOP FINDING("\2", "\2f\0", FILE_ENTRY("\3"),                                               \
		    "\2" SUM "\3abc") FINDING("\2", "\2l\0", LINK_ENTRY("\x0a../closed\0"), "\0")  \
		FINDING("\2", "\4out\0", DIRECTORY_ENTRY, "\0")                                    \
			FINDING("\1", "\4out\0", DIRECTORY_ENTRY, "\0")                            \
				FINDING("\2", "\x09out/file\0", FILE_ENTRY("\0"), "\2\0\0")        \
					TREE("\3") END
/* A file of three bytes that is sent when it is asked for, on channel 3. */
#define ASKED_FILE                                                                                 \
	FINDING("\0", "\1\0", FILE_ENTRY("\3"), "\0")                                              \
	TREE("\5") WAIT "\3\0\3\0\0abc;" TALK("\x1b\3\0\3" SUM FILE_ENTRY("\3"))
#define ASK(kind) "\3" kind "\0\5file\0\0\0\0\1\0\2\0"

const struct seed seeds[] = {
	SEED(try_peer, SERVE CALL("\0", "\2~\0", "\1\0") CALL("\1", "\2.\0", "\4dir\0")
			       CALL("\6", "\2.\0", "\x09out/file\0")),
	SEED(try_peer, SERVE CALL("\2", "\2n\0", "\1\0") CALL("\5", "\2n\0", "\6out/n\0")
			       CALL("\3", "\5file\0", "\1\0")),
	SEED(try_peer, SERVE ORDER("\1", ORDER_FLAGS) SOME_TREE),
	SEED(try_peer,
	     SERVE ORDER("\1", SYNC_FLAGS) TOP FINDING("\2", "\5file\0", FILE_ENTRY("\3"), "\0")
		     END WAIT SMALL("\2\0\5file\0" FILE_ENTRY("\3") "\1\0\0\2\0\3abc\0")
			     SMALL("\5")),
	SEED(try_peer, SERVE SHARED_ORDER("\1", ORDER_FLAGS, "\2\1\7\0") SOME_TREE),
	SEED(try_peer, SERVE ORDER("\1", ORDER_FLAGS) ASKED_FILE),
	SEED(try_peer, SERVE ORDER("\0", SYNC_FLAGS) WAIT SMALL("\x19" ASK("\0")) TALK("\x1a" ASK(
			       "\2")) TALK("\x18\2") TALK("\x1c\3") "\3\1\0\1\0;\3\2\1\1\x14;"),
	SEED(try_peer, "\1" WELCOME TALK("\x14\0\2f\0" FILE_ENTRY("\3")) TALK("\x15" AN_ERROR)),
	SEED(try_peer,
	     "\2" WELCOME TALK("\x1e\2s\0\2t\0\2n\0\1\0\1\3\0") TALK("\x20\0\0\0\1\0\0\0")),
	SEED(try_peer, "\3" WELCOME TALK("\x1d\1\1\0\1\0\1\1\1\1\1\1") SOME_TREE),
	SEED(try_peer, SERVE CALL("\6", "\x09out/file\0", "\1\0") CALL("\1", "\4out\0", "\1\0")),
	{},
};
