#include "shard.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"
#include "store/crc64.h"
#include "store/dir.h"
#include "wire/text.h"

/* Slurm numbers a batch script, salloc's shell and the like from here up. */
static constexpr uint64_t SLURM_SPECIAL_STEPS = 0xfffffff0;

enum { PROC_TEXT = 512 };

struct rank {
	uint64_t index, count; /* count is 0 if there is none */
};

static bool read_number(const char *name, uint64_t *value)
{
	const char *text = getenv(name);

	return text && braid_parse_number(text, UINT32_MAX, value);
}

static bool read_rank(const char *index, const char *count, struct rank *rank)
{
	struct rank found;
	bool whole = read_number(index, &found.index) && read_number(count, &found.count);

	if (whole)
		*rank = found;
	return whole;
}

/* The start of a file of a process in /proc; empty if it cannot be read. */
static const char *read_proc(uint64_t pid, const char *name, char text[PROC_TEXT])
{
	snprintf(text, PROC_TEXT, "/proc/%ju/%s", (uintmax_t)pid, name);
	FILE *file = fopen(text, "re");

	text[file ? fread(text, 1, PROC_TEXT - 1, file) : 0] = '\0';
	if (file)
		fclose(file);
	return text;
}

/* A job that a task submits inherits all the variables of that task's step. Only the title of the
 * daemon above its script, "slurmstepd: [JOB.batch]", shows that they are not its own. */
static bool has_inherited_step(void)
{
	char text[PROC_TEXT];
	uint64_t pid;

	if (!getenv("SLURM_STEP_ID") || !read_number("SLURM_TASK_PID", &pid))
		return false;
	const char *at = strstr(read_proc(pid, "status", text), "\nPPid:\t");

	if (at)
		at += strlen("\nPPid:\t");
	return at && braid_scan_number(&at, 10, UINT32_MAX, &pid) &&
	       strstr(read_proc(pid, "cmdline", text), ".batch]");
}

/* Under srun --pty, a command that is typed runs in task 0 alone. */
static bool is_typed(void)
{
	int fd = getenv("SLURM_PTY_PORT") ? open("/dev/tty", O_RDONLY | O_CLOEXEC) : -1;

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

/* MPI comes first: inside an allocation its daemons are a step, whose ranks its processes inherit.
 * SLURM_NTASKS is no use, since a batch script and salloc's shell have it too, and run alone.
 * These two return why the rank is in doubt, or null. */
static const char *read_launcher(struct rank *rank)
{
	const char *space = getenv("PMIX_NAMESPACE");
	bool is_mpi = getenv("OMPI_COMM_WORLD_RANK") || getenv("PMI_RANK") || getenv("PMI_ID") ||
		      (getenv("PMIX_RANK") && (!space || strstr(space, "slurm.") != space));
	uint64_t step;

	if (has_inherited_step())
		return is_mpi ? "this job may have inherited its rank from the one that submitted "
				"it"
			      : nullptr;
	if (is_mpi && !read_rank("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", rank) &&
	    !read_rank("PMI_RANK", "PMI_SIZE", rank))
		return "the launcher gives a rank, but not the number of ranks";
	if (!is_mpi && read_number("SLURM_STEP_ID", &step) && step < SLURM_SPECIAL_STEPS)
		read_rank("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", rank);
	return rank->count > 1 && is_typed() ? "under srun --pty the other tasks may not run this"
					     : nullptr;
}

/* A job that an array's task submits inherits these variables too, and only Slurm can tell. */
static bool is_in_array(void)
{
	// NOLINTNEXTLINE(*-command-processor,cert-env33-c): the command is a constant
	FILE *answer = popen("exec squeue -h -j \"$SLURM_JOB_ID\" -o %F 2>/dev/null", "re");
	char line[32] = "";
	const char *at = line;
	uint64_t claimed, real;

	if (!answer)
		return false;
	bool answered = fgets(line, sizeof(line), answer);

	pclose(answer);
	return answered && braid_scan_number(&at, 10, UINT32_MAX, &real) &&
	       read_number("SLURM_ARRAY_JOB_ID", &claimed) && real == claimed;
}

/* Under a launcher, each of an array's tasks may have a copy of its own to make. */
static const char *read_environment(struct rank *rank)
{
	const char *doubt = read_launcher(rank);
	uint64_t first, last;

	if (doubt || rank->count)
		return doubt;
	if (!read_rank("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", rank))
		return "this is no task of srun, of mpirun or of a job array";
	if (!read_number("SLURM_ARRAY_TASK_MIN", &first) ||
	    !read_number("SLURM_ARRAY_TASK_MAX", &last) || last - first + 1 != rank->count)
		return "the job array's numbers have gaps";
	rank->index -= first;
	return is_in_array() ? nullptr : "squeue does not confirm that this job is in an array";
}

static bool find_rank(const char *text, struct rank *rank)
{
	const char *at = text, *doubt = nullptr;
	bool automatic = strcmp(text, "auto") == 0;

	if (automatic && (doubt = read_environment(rank))) {
		report_usage("--shard auto: %s; give --shard K/N", doubt);
		return false;
	}
	if ((automatic || (braid_scan_number(&at, 10, UINT32_MAX, &rank->index) && *at == '/' &&
			   braid_parse_number(at + 1, UINT32_MAX, &rank->count))) &&
	    rank->index < rank->count && rank->count <= SHARDS_MAX)
		return true;
	if (automatic)
		report_usage("--shard auto: there can be no shard %ju/%ju; N is at most %d",
			     (uintmax_t)rank->index, (uintmax_t)rank->count, SHARDS_MAX);
	else
		report_usage("--shard takes 'auto' or K/N, with K from 0 to N-1 and N up to %d",
			     SHARDS_MAX);
	return false;
}

static const char *objection(const struct copy *copy)
{
	const struct options *options = copy->client.options;

	for (size_t i = 0; i < copy->count; i++)
		if (copy->urls[i].scheme == BRAID_SCHEME_STDIO)
			return "shards cannot share a pipe; leave out --shard";
	if (options->files_from && strcmp(options->files_from, "-") == 0)
		return "every shard needs the whole list; give --files-from a file";
	/* A shorter list would be split anew, and most of it left to shards that have ended. */
	if (options->failures)
		return "--failures cannot go with --shard; run a shard that fails again";
	return nullptr;
}

bool shard_find(const struct copy *copy, struct shard *shard)
{
	const char *text = copy->client.options->shard;
	const char *refused = text ? objection(copy) : nullptr;
	struct rank rank = {};

	if (refused)
		report_usage("%s", refused);
	if (refused || (text && !find_rank(text, &rank)))
		return false;
	if (rank.count > 1)
		*shard = (struct shard){ .index = (unsigned)rank.index,
					 .count = (unsigned)rank.count };
	return true;
}

/* Nodes may reach one source by different hosts and mounts, so only its last name counts. */
uint64_t shard_tag(struct copy *copy)
{
	const struct order *order = &copy->client.context.order;
	uint64_t tag = (uint64_t)(copy->source - copy->urls);
	struct braid_error ignored;
	char name[PATH_MAX];

	for (size_t i = 0; i < order->root_count; i++) {
		snprintf(name, sizeof(name), "%s", order->roots[i].path);
		braid_path_tidy(name);
		tag = braid_crc64_text(tag, basename(name));
	}
	for (size_t i = 0; i < order->rule_count; i++)
		tag = braid_crc64_text(tag + order->rules[i].includes, order->rules[i].pattern);
	for (copy->selection.position = 0; name_list_next(&copy->selection, name, &ignored) > 0;)
		tag = braid_crc64_text(tag, name);
	return tag;
}
