/* What a connection's process may do, before login and after it. All of this must happen while the
 * process has one thread, since capabilities belong to threads. */
#pragma once
#include <pwd.h>

/* Makes OpenSSL wipe all memory that it frees. Must come before any other use of OpenSSL. */
void privilege_wipe_on_free(void);
/* Wipes what calls that have returned left on the stack. */
void privilege_wipe_stack(void);

/* For the rest of its life the process cannot exec or trace, nor become root unless allow_root is
 * set. If it was root, it keeps only the capabilities to change user and root directory, and
 * without allow_root it becomes nobody. */
int privilege_confine(bool allow_root);

/* Becomes account, within root, and gives up every capability. Either may be null. */
int privilege_drop(const struct passwd *account, const char *root);
