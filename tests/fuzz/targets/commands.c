/* braid-server's FTP commands, after a login that restrict_paths confines. */
#include <sys/socket.h>
#include <unistd.h>

#include "../../../server/commands.h"
#include "../fuzz.h"
#include "wire/ftp.h"

/* Whatever was sent, exactly one whole final reply comes back. */
static void check_reply(int fd)
{
	static char text[256 * BRAID_KIB];
	ssize_t len = recv(fd, text, sizeof(text) - 1, MSG_DONTWAIT);
	int code = 0;

	CHECK(len > 0);
	text[len] = '\0';
	for (char *line = text, *end; *line; line = end + 2) {
		bool last = false;

		end = line + strcspn(line, "\r\n");
		CHECK(end[0] == '\r' && end[1] == '\n');
		*end = '\0';
		int own = braid_ftp_reply_code(line, &last);

		code = code ? code : own;
		CHECK(code > 0 && (last && own == code && code >= 200) == !end[2]);
		code = last && own == code ? 0 : code;
	}
}

static void run_line(struct session *session, int client, const char *line)
{
	struct request request = {};

	request.command = command_find(line, &request.arg);
	command_fn *run = request.command ? request.command->run : nullptr;

	/* With no data address, a transfer ends after its argument has been read. */
	if (run == command_pasv || run == command_epsv || run == command_spas)
		return;
	if (command_admit(session, &request) && run)
		run(session, request.arg);
	data_port_disconnect(&session->data.port);
	check_reply(client);
}

/* The server leaves this to its exit. */
static void dispose(struct session *session)
{
	braid_flush_run(&session->pending);
	braid_fence_dispose(&session->login.fence);
	braid_ranges_dispose(&session->data.restart);
	braid_cred_dispose(&session->data.cred);
	braid_engine_free(session->data.port.engine);
	free(session->cwd);
	free(session->rename_from);
	free(session->link_text);
	close(session->fd);
}

static void try_commands(struct input input)
{
	struct server server = { .file_mode = S_IRUSR | S_IWUSR };
	struct session session = { .server = &server,
				   .peer.v4 = { .sin_family = AF_INET,
						.sin_addr = { htonl(INADDR_LOOPBACK) } },
				   .login = { .done = true, .home = "/open", .user = "me" },
				   .facts = BRAID_FACTS_ALL,
				   .reply_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
	struct braid_error err;
	int ends[2];

	plant_tree();
	options_init(&server.options);
	data_init(&session.data, &server.options);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	session.fd = ends[0];
	CHECK(braid_fence_parse(&session.login.fence, TREE_RULES,
				&(struct braid_whereabouts){ "/open", "/open", "me" }, &err) == 0);
	for (char *line; (line = strsep(&input.text, "\r\n"));)
		run_line(&session, ends[1], braid_ftp_skip_telnet(line));
	dispose(&session);
	close(ends[1]);
	check_tree();
}

const struct seed seeds[] = {
	SEED(try_commands,
	     "TYPE I\nMODE E\nSTRU F\nDCAU S /CN=x\nDCSC P AAAA\nPBSZ 1\nPROT C\nFEAT"),
	SEED(try_commands,
	     "OPTS RETR StripeLayout=Blocked;BlockSize=1;Parallelism=4,4,4;Policy=urr;"),
	SEED(try_commands, "OPTS STOR Staged=1;Ordered=0\nOPTS CKSM Markers=1;InFlight=CRC64"),
	SEED(try_commands,
	     "OPTS PASV AllowDelayed=1\nTREV PERF 5\nSBUF 9\nSITE CONGESTION x\nHELP"),
	SEED(try_commands,
	     "PORT 127,0,0,1,4,1\nEPRT |2|::1|2000|\nSPOR 10,0,0,1,4,1 |1|10.0.0.2|2000|"),
	SEED(try_commands, "REST 0-2,5-8\nRETR file\nERET P 1 -1 file\n\xff\xf4\xff\xf2"
			   "ABOR"),
	SEED(try_commands, "ALLO 3 R 1\nSCKS MD5 0f\nSTOR new\nESTO A 1 file\nAPPE out/file"),
	SEED(try_commands,
	     "OPTS MLST Type;Size;\nMLST ~/file\nMLSC dir\nSTAT -la .\nLIST f*\nMLSR"),
	SEED(try_commands, "CWD dir\nMKD a\"b\nCDUP\nPWD\nRMD ../closed\nDELE out/file\nSITE SYNC"),
	SEED(try_commands, "RNFR file\nRNTO dir/../out/file\nRNFR dir\nRNTO other\nSITE HELD file"),
	SEED(try_commands, "SITE SYMLINKFROM ../closed/file\nSITE SYMLINKTO l\nSITE CHMOD 777 l"),
	SEED(try_commands, "MFMT 20270102100111 file\nMDTM file\nSIZE file\nSITE CHGRP 0 file"),
	SEED(try_commands, "CKSM ADLER32 0 -1 file\nSITE TASKID t\nSITE WHOAMI\nUSER me\nQUIT"),
	SEED(try_commands, "CKSM MD5 0 -1 out/file\nMLSC ../closed\nSTAT out/\nMLST /closed/file"),
	{},
};
