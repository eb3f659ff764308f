#include <limits.h>
#include <string.h>

#include "commands.h"
#include "process.h"
#include "report.h"
#include "util.h"

/* Every command takes these, so that a script can pass the same flags to all. */
#define REMOTE " clear no-verify subject delegate allow-other-host protocol rsh json quiet "
#define COPY                                                                                       \
	" dry-run exclude include files-from failures shard owners xattrs set-id bwlimit retry "   \
	"job-weight parallel policy congestion weight path mptcp stripe relay ordered trace "      \
	"verbose" REMOTE

static const struct command {
	const char *name;
	command_fn *run;
	int least, most; /* operands */
	const char *operands, *options, *summary, *details;
} commands[] = {
	{ "cp", command_cp, 2, INT_MAX, "SOURCE... TARGET", " recursive" COPY,
	  "copy files and trees",
	  "Data is encrypted and checked end to end. Exit status 0 means that all of it arrived.\n"
	  "As in rsync, '-r a b' gives b/a, and '-r a/ b' copies what is in a.\n"
	  "Running the same command again resumes.\n\n"
	  "  braid cp results.tar gsiftp://dtn.example.org/data/\n"
	  "  braid cp -r gsiftp://dtn.example.org/~/run42 .\n"
	  "  braid cp -r run42 me@login.example.org:data\n"
	  "  braid cp -p 8 --clear big.h5 gsiftp://dtn.example.org:2811/scratch/big.h5\n"
	  "  braid cp --path 10.1.0.2 --path eth1,10.2.0.2 big.h5 gsiftp://dtn.example.org/data/\n"
	  "  braid cp -r gsiftp://dtn.example.org/data/run42 gsiftp://archive.example.org/data/\n"
	  "  tar c run42 | braid cp - gsiftp://dtn.example.org/data/run42.tar\n" },
	{ "sync", command_sync, 2, INT_MAX, "SOURCE... TARGET", " recursive checksum delete" COPY,
	  "copy what has changed",
	  "Like 'cp -r', but a file with the same size and exact time at the target is left "
	  "alone.\n"
	  "--delete removes nothing if any of the source could not be read.\n\n"
	  "  braid sync run42/ gsiftp://dtn.example.org/data/run42\n"
	  "  braid sync --delete --dry-run --exclude '*.tmp' me@login.example.org:run42 .\n" },
	{ "ls", command_ls, 1, INT_MAX, "URL...", " long" REMOTE, "list directories",
	  "  braid ls -l gsiftp://dtn.example.org/data/\n" },
	{ "stat", command_stat, 1, INT_MAX, "URL...", REMOTE, "show a file's type, size and time",
	  "  braid stat --json gsiftp://dtn.example.org/data/results.tar\n" },
	{ "mkdir", command_mkdir, 1, INT_MAX, "URL...", " parents" REMOTE, "make directories",
	  "  braid mkdir -p gsiftp://dtn.example.org/data/2027/01\n" },
	{ "rm", command_rm, 1, INT_MAX, "URL...", " recursive" REMOTE, "remove files and trees",
	  "Links are removed, never followed.\n\n"
	  "  braid rm -r gsiftp://dtn.example.org/scratch/run41\n" },
	{ "mv", command_mv, 2, INT_MAX, "SOURCE... TARGET", REMOTE, "rename, within one server",
	  "  braid mv gsiftp://dtn.example.org/data/a gsiftp://dtn.example.org/data/old/\n" },
	{ "sum", command_sum, 1, INT_MAX, "URL...", " algorithm" REMOTE, "print checksums",
	  "The server computes the checksum; the file is not moved.\n\n"
	  "  braid sum -a sha256 results.tar gsiftp://dtn.example.org/data/results.tar\n" },
	{ "doctor", command_doctor, 1, 1, "URL", REMOTE,
	  "find out what keeps a copy from working well",
	  "It checks credentials, the login, clocks, ports, socket limits and the network, and\n"
	  "names each fix.\n\n"
	  "  braid doctor gsiftp://dtn.example.org/data/\n" },
	{ "probe", command_probe, 1, 1, "URL", REMOTE, "measure a path's rate, round trip and loss",
	  "It sends UDP to braid-server, or to braid over ssh, for a few seconds. It takes no "
	  "more\n"
	  "of the path than one TCP connection would.\n\n"
	  "  braid probe gsiftp://dtn.example.org/\n"
	  "  braid probe --json me@login.example.org:\n" },
	{ "remote", command_remote, 0, 0, "", "", "be the far end of an ssh connection",
	  "braid runs this through ssh, with no other arguments, so a forced command can be:\n\n"
	  "  braid remote\n" },
	{ "cred init", command_cred_init, 0, 1, "[DIRECTORY]", " host user days quiet ",
	  "make a small site's CA, certificates and grid-mapfile",
	  "DIRECTORY is ./site unless given. Running it again adds users, and keeps what is "
	  "there.\n\n"
	  "  braid cred init site --host dtn.example.org --user alice,bob\n"
	  "  . site/server.env && braid-server\n"
	  "  . site/users/alice/client.env && braid ls gsiftp://dtn.example.org/~/\n" },
	{ "cred proxy", command_cred_proxy, 0, 0, "",
	  " cert key out valid bits limited pwstdin quiet ", "make a proxy from your certificate",
	  "The proxy lasts 12 hours unless --valid says otherwise.\n\n"
	  "  braid cred proxy --valid 48\n" },
	{ "cred info", command_cred_info, 0, 1, "[FILE]", " valid json quiet ",
	  "describe a proxy or a certificate",
	  "It fails if the proxy has expired, or has less time left than --valid asks.\n\n"
	  "  braid cred info -q --valid 2 || braid cred proxy\n" },
};

static void show_help(FILE *out)
{
	fputs("Usage: braid COMMAND [OPTION...] OPERAND...\n"
	      "Moves large files and trees over GridFTP, or faster between its own ends.\n\n",
	      out);
	for (size_t i = 0; i < BRAID_COUNT(commands); i++)
		fprintf(out, "  %-12s %s\n", commands[i].name, commands[i].summary);
	fputs("\nA name is a local path, '-', gsiftp://HOST[:PORT]/PATH, ftp://..., "
	      "or [USER@]HOST:PATH for ssh.\n\n"
	      "  braid cp -r run42 me@login.example.org:data\n"
	      "  braid cred proxy\n"
	      "  braid cp -r run42 gsiftp://dtn.example.org/data/\n"
	      "  braid cp --help\n\n"
	      "Exit status: 0 done, 2 usage, 3 credentials, 4 network, 5 files, 6 integrity.\n",
	      out);
}

static void show_command_help(const struct command *command)
{
	printf("Usage: braid %s [OPTION...] %s\n\n", command->name, command->operands);
	options_help(stdout, command->options);
	printf("\n%s", command->details);
}

/* The command that the first one or two words name, or null. A null ends the words. */
static const struct command *find_command(char **words)
{
	char two[64];

	if (!words[0])
		return nullptr;
	snprintf(two, sizeof(two), "%s %s", words[0], words[1] ? words[1] : "");
	for (size_t i = 0; i < BRAID_COUNT(commands); i++)
		if (strcmp(commands[i].name, strchr(commands[i].name, ' ') ? two : words[0]) == 0)
			return &commands[i];
	return nullptr;
}

static void run(const struct command *command, int argc, char **argv)
{
	struct options options;
	struct braid_error err;

	if (options_parse(&options, command->options, argc, argv, &err) < 0) {
		report_usage("%s; see 'braid %s --help'", err.text, command->name);
	} else if (options.help) {
		show_command_help(command);
	} else if (options.count < command->least || options.count > command->most) {
		report_usage("%s takes %s; see 'braid %s --help'", command->name,
			     *command->operands ? command->operands : "only options",
			     command->name);
	} else {
		report_configure(options.json ? stdout : nullptr, options.quiet);
		command->run(&options);
	}
	free(options.rules);
}

static void dispatch(int argc, char **argv)
{
	bool helps = strcmp(argv[1], "help") == 0;
	const struct command *command = find_command(argv + 1 + helps);
	const char *last = argv[argc - 1];
	int words = command && strchr(command->name, ' ') ? 2 : 1;

	if (command && helps)
		show_command_help(command);
	else if (command)
		run(command, argc - words, argv + words);
	else if (strcmp(argv[1], "--version") == 0)
		puts("braid " BRAID_VERSION);
	else if (helps || strcmp(last, "--help") == 0 || strcmp(last, "-h") == 0 ||
		 strcmp(last, "help") == 0)
		show_help(stdout);
	else if (strcmp(argv[1], "cred") == 0)
		report_usage("cred takes init, proxy or info; see 'braid --help'");
	else
		report_usage("unknown command '%s'; start with one such as cp, sync or ls, or see "
			     "'braid --help'",
			     argv[1]);
}

int main(int argc, char **argv)
{
	if (!process_prepare())
		return BRAID_FAULT_FILES;
	if (argc < 2) {
		show_help(stderr);
		return BRAID_FAULT_USAGE;
	}
	dispatch(argc, argv);
	return report_finish();
}
