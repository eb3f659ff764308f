#include "engine/job/compare.h"

#include <string.h>

static bool owners_differ(const struct item *item, const struct braid_entry *old)
{
	return (item->uid != (uid_t)-1 && item->uid != old->uid) ||
	       (item->gid != (gid_t)-1 && item->gid != old->gid);
}

static bool attributes_differ(const struct item *item, const struct braid_entry *old,
			      const struct endpoint *target)
{
	const struct order *order = &target->context->order;
	struct braid_blob xattrs = item_xattrs(item);

	if (item->has_permissions && old->has_permissions &&
	    endpoint_mode_for(target, item) != (old->mode & ALLPERMS))
		return true;
	if (target->is_ftp)
		return false;
	return owners_differ(item, old) ||
	       (order->xattrs &&
		(xattrs.len != old->xattrs.len ||
		 (xattrs.len && memcmp(xattrs.bytes, old->xattrs.bytes, xattrs.len) != 0)));
}

static void compare_as_globus(struct item *item, const struct braid_entry *old,
			      enum renewal renewal)
{
	bool newer = !item->has_mtime || !old->has_mtime || item->mtime.tv_sec > old->mtime.tv_sec;

	if (renewal == RENEW_ALWAYS || (renewal != RENEW_NEVER && item->size != old->size) ||
	    (renewal == RENEW_IF_NEWER && newer))
		return;
	item->change = CHANGE_NONE;
	item->in_doubt = renewal == RENEW_IF_DIFFERENT;
}

void compare_item(struct item *item, const struct braid_entry *old, const struct endpoint *target,
		  bool coarse)
{
	const struct order *order = &target->context->order;

	item->change = CHANGE_CONTENT;
	if (S_ISLNK(item->mode) && old->link && strcmp(old->link, item_link(item)) == 0 &&
	    (target->is_ftp || !owners_differ(item, old)))
		item->change = CHANGE_NONE;
	if (!S_ISREG(item->mode) || !S_ISREG(old->mode) || braid_entry_is_link(old) ||
	    item->size == BRAID_SIZE_UNKNOWN)
		return;
	if (order->renewal)
		compare_as_globus(item, old, order->renewal);
	if (order->renewal || item->size != old->size)
		return;
	bool same_second =
		item->has_mtime && old->has_mtime && item->mtime.tv_sec == old->mtime.tv_sec;
	bool same_time = same_second && (coarse || item->mtime.tv_nsec == old->mtime.tv_nsec);
	/* Some file systems drop the fraction, and then only the content can tell. */
	bool maybe = same_time || (same_second && old->mtime.tv_nsec == 0);
	/* Unlike sync, cp takes nobody's word for it, except that of its own last attempt. */
	bool trusted = order->sync || (order->began && old->changed >= order->began);

	if (!maybe && !order->checksum)
		return;
	item->in_doubt = order->checksum || !same_time || !trusted;
	item->change = !same_time || attributes_differ(item, old, target) ? CHANGE_ATTRIBUTES
									  : CHANGE_NONE;
}
