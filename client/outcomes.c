/* Tells the user what became of each name of a copy. */
#include <string.h>

#include "copy.h"
#include "report.h"

static const char *const changes[] = { [CHANGE_NONE] = "none",
				       [CHANGE_NEW] = "new",
				       [CHANGE_CONTENT] = "update",
				       [CHANGE_ATTRIBUTES] = "attributes",
				       [CHANGE_DELETE] = "delete" };

/* A better remedy for a missing name than to check the path, or null. */
static const char *remedy_for_missing(const struct copy *copy, const struct outcome *outcome)
{
	bool as_globus = copy->client.options->lenient;

	if (strcmp(outcome->name, ".") != 0)
		return nullptr;
	if (outcome->err->side == BRAID_SIDE_TARGET)
		return as_globus ? "check the path, or give -cd to make its directories"
				 : "check the path, or make its directories with 'braid mkdir -p'";
	if (!as_globus && outcome->source && strpbrk(outcome->source, "*?"))
		return "braid expands no wildcards, so copy the directory, with --include and "
		       "--exclude";
	return nullptr;
}

static void tell_failure(struct copy *copy, const struct outcome *outcome)
{
	bool at_source =
		outcome->err->side == BRAID_SIDE_SOURCE && outcome->source && *outcome->source;
	struct braid_error err = *outcome->err;

	if (err.fault == BRAID_FAULT_FILES && err.code == ENOENT && !err.remedy)
		err.remedy = remedy_for_missing(copy, outcome);
	report_error((at_source ? copy->source : copy->target)->origin,
		     at_source ? outcome->source : outcome->target, &err);
	if (copy->failures && strcmp(outcome->name, ".") != 0)
		name_list_put(copy->failures, outcome->name);
	else
		copy->unfinished = true;
}

void copy_tell(struct context *context, const struct outcome *outcome)
{
	struct copy *copy = (struct copy *)context;
	bool deleted = outcome->change == CHANGE_DELETE;

	if (outcome->err && !outcome->cut_off)
		tell_failure(copy, outcome);
	if (outcome->err || !context->order.itemises)
		return;
	json_t *event = report_event(deleted		      ? "delete"
				     : S_ISDIR(outcome->type) ? "directory"
				     : S_ISLNK(outcome->type) ? "link"
							      : "file");

	if (!event) {
		report_item(context->order.to_stdout ? stderr : stdout, changes[outcome->change],
			    copy->target->origin, outcome->target, S_ISDIR(outcome->type));
		return;
	}
	report_set_text(event, "source", copy->source->origin, deleted ? nullptr : outcome->source);
	report_set_text(event, "target", copy->target->origin, outcome->target);
	report_set_text(event, "change", "", changes[outcome->change]);
	report_set_number(event, "bytes", outcome->bytes);
	report_emit(event);
}

/* After an unfinished job, all that was asked for is still to do: the whole source, or every name
 * of its list. */
void copy_close_failures(struct copy *copy)
{
	const struct options *options = copy->client.options;
	struct braid_error err;
	char name[PATH_MAX];

	if (!copy->failures)
		return;
	copy->selection.position = 0;
	if (copy->unfinished && !options->files_from)
		name_list_put(copy->failures, ".");
	while (copy->unfinished && name_list_next(&copy->selection, name, &err) > 0)
		name_list_put(copy->failures, name + (*name == '/'));
	if (braid_file_error(&err, ferror(copy->failures) ? -EIO : 0, "write the list") < 0)
		report_error("", options->failures, &err);
}

void copy_tell_losses(const struct copy *copy)
{
	static const char *const warnings[LOSSES] = {
		[LOSS_ATTRIBUTES] = "some modes or times could not be set on the target",
		[LOSS_OWNERS] = "some owners could not be kept; that needs braid/1, and root",
		[LOSS_XATTRS] = "some extended attributes could not be kept",
		[LOSS_HARD_LINKS] = "some hard links could not be kept, and became separate files",
		[LOSS_HOLES] = "holes were filled with zeros, as GridFTP and ordered writes need",
		[LOSS_RELATIVE_LINKS] = "this server makes relative links absolute",
		[LOSS_DELETIONS] = "nothing was deleted, since not all of the source could be read",
	};

	for (enum loss loss = 0; loss < LOSSES; loss++)
		if (warnings[loss] && copy->client.context.losses & 1U << loss)
			report_warning("%s", warnings[loss]);
}
