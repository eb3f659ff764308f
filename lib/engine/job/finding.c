#include "engine/job/finding.h"

#include <string.h>

#include "store/dir.h"
#include "store/xattrs.h"

static void code_optional(struct braid_codec *codec, const char **text, size_t size)
{
	braid_code_text(codec, text, size);
	if (codec->reading && !**text)
		*text = nullptr;
}

void entry_code(struct braid_codec *codec, struct braid_entry *entry)
{
	BRAID_CODE(codec, entry->mode, UINT16_MAX);
	BRAID_CODE_FLAG(codec, entry->has_permissions);
	BRAID_CODE_FLAG(codec, entry->has_mtime);
	BRAID_CODE(codec, entry->size, UINT64_MAX);
	BRAID_CODE(codec, entry->holes, entry->size);
	BRAID_CODE(codec, entry->mtime.tv_sec, UINT64_MAX);
	BRAID_CODE(codec, entry->mtime.tv_nsec, 999999999);
	BRAID_CODE(codec, entry->stamp, UINT64_MAX);
	BRAID_CODE(codec, entry->links, UINT32_MAX);
	if (entry->links > 1) {
		BRAID_CODE(codec, entry->device, UINT64_MAX);
		BRAID_CODE(codec, entry->inode, UINT64_MAX);
	}
	BRAID_CODE(codec, entry->uid, UINT32_MAX);
	BRAID_CODE(codec, entry->gid, UINT32_MAX);
	code_optional(codec, &entry->owner, LOGIN_NAME_MAX);
	code_optional(codec, &entry->group, LOGIN_NAME_MAX);
	code_optional(codec, &entry->link, PATH_MAX);
	code_optional(codec, &entry->resolved, PATH_MAX);
	braid_code_blob(codec, &entry->xattrs, BRAID_XATTRS_MAX);
}

void finding_code(struct braid_codec *codec, struct finding *finding, size_t root_count)
{
	if (finding->step == STEP_LEAVE || finding->step == STEP_END)
		return;
	BRAID_CODE(codec, finding->root, root_count - 1);
	braid_code_text(codec, &finding->path, PATH_MAX);
	if (finding->step == STEP_PROBLEM) {
		codec->failed |= braid_code_error(codec, finding->problem) == 0;
		return;
	}
	entry_code(codec, &finding->entry);
	BRAID_CODE_FLAG(codec, finding->whole);
	BRAID_CODE(codec, finding->ticket, UINT64_MAX);
	BRAID_CODE(codec, finding->change, CHANGE_CONTENT);
	if (BRAID_CODE(codec, finding->enclosure, ENCLOSE_CONTENT))
		BRAID_CODE(codec, finding->sum, UINT64_MAX);
	if (finding->enclosure == ENCLOSE_CONTENT)
		braid_code_blob(codec, &finding->content, SMALL_MAX);
	BRAID_CODE(codec, finding->claim, CLAIM_THEIRS);
	if (!codec->reading)
		return;
	const struct braid_entry *entry = &finding->entry;
	bool top = !*finding->path, regular = S_ISREG(entry->mode);

	codec->failed |=
		(top ? finding->step == STEP_NAME
		     : finding->step == STEP_ROOT || !braid_path_is_beneath(finding->path)) ||
		(finding->step == STEP_ENTER && !S_ISDIR(entry->mode)) ||
		(S_ISLNK(entry->mode) && (top || !entry->link)) ||
		(regular ? entry->size > INT64_MAX && entry->size != BRAID_SIZE_UNKNOWN
			 : finding->enclosure) ||
		(finding->enclosure == ENCLOSE_CONTENT && finding->content.len != entry->size);
}
