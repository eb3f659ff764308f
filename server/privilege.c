#include "privilege.h"

#include <grp.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <seccomp.h>
#include <stdint.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "error.h"
#include "util.h"

enum { NOBODY = 65534 };

static void *wiping_malloc(size_t size, const char *file, int line)
{
	return malloc(size);
}

static void wiping_free(void *block, const char *file, int line)
{
	if (block)
		explicit_bzero(block, malloc_usable_size(block));
	free(block);
}

static void *wiping_realloc(void *block, size_t size, const char *file, int line)
{
	void *moved = size ? malloc(size) : nullptr;

	if (moved && block)
		memcpy(moved, block, MIN(size, malloc_usable_size(block)));
	if (moved || !size)
		wiping_free(block, file, line);
	return moved;
}

void privilege_wipe_on_free(void)
{
	CRYPTO_set_mem_functions(wiping_malloc, wiping_realloc, wiping_free);
}

[[gnu::noinline, gnu::no_sanitize_address]] void privilege_wipe_stack(void)
{
	char below[128 * BRAID_KIB];
	size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)below % page;

	explicit_bzero(below, sizeof(below));
	/* Wiping them has made the pages this process's own. */
	madvise(below + skipped, (sizeof(below) - skipped) / page * page, MADV_DONTNEED);
}

static int set_capabilities(const char *text)
{
	cap_t set = cap_from_text(text);
	int rc = set && cap_set_proc(set) == 0 ? 0 : braid_errno();

	cap_free(set);
	/* A change of user resets this. */
	return rc == 0 && prctl(PR_SET_DUMPABLE, 0) < 0 ? braid_errno() : rc;
}

static int deny(scmp_filter_ctx filter, bool allow_root)
{
	static const int always[] = { SCMP_SYS(execve), SCMP_SYS(execveat), SCMP_SYS(ptrace),
				      SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev) };
	static const struct {
		int call;
		unsigned ids;
	} setters[] = { { SCMP_SYS(setuid), 1 },    { SCMP_SYS(setuid32), 1 },
			{ SCMP_SYS(setfsuid), 1 },  { SCMP_SYS(setfsuid32), 1 },
			{ SCMP_SYS(setreuid), 2 },  { SCMP_SYS(setreuid32), 2 },
			{ SCMP_SYS(setresuid), 3 }, { SCMP_SYS(setresuid32), 3 } };
	int rc = 0;

	for (size_t i = 0; i < BRAID_COUNT(always) && rc == 0; i++)
		rc = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), always[i], 0);
	/* The kernel reads only the low half of each argument, so only that may be compared. */
	for (size_t i = 0; i < BRAID_COUNT(setters) && !allow_root; i++)
		for (unsigned id = 0; id < setters[i].ids && rc == 0; id++)
			rc = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), setters[i].call, 1,
					      SCMP_CMP(id, SCMP_CMP_MASKED_EQ, UINT32_MAX, 0));
	return rc;
}

/* Root owns too much to stay it, capabilities or not, unless the process may return to it anyway.
 */
static int give_up_root(bool allow_root)
{
	if (!allow_root &&
	    (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, nullptr) < 0 ||
	     setresgid(NOBODY, NOBODY, NOBODY) < 0 || setresuid(NOBODY, NOBODY, NOBODY) < 0))
		return braid_errno();
	return set_capabilities("cap_setuid,cap_setgid,cap_sys_chroot=ep");
}

int privilege_confine(bool allow_root)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int rc = geteuid() == 0 ? give_up_root(allow_root) : set_capabilities("=");

	if (rc == 0)
		rc = filter ? deny(filter, allow_root) : -ENOMEM;
	if (rc == 0)
		rc = seccomp_load(filter);
	seccomp_release(filter);
	return rc;
}

int privilege_drop(const struct passwd *account, const char *root)
{
	if (account && (initgroups(account->pw_name, account->pw_gid) < 0 ||
			(root && (chdir(root) < 0 || chroot(".") < 0)) ||
			setresgid(account->pw_gid, account->pw_gid, account->pw_gid) < 0 ||
			setresuid(account->pw_uid, account->pw_uid, account->pw_uid) < 0))
		return braid_errno();
	return set_capabilities("=");
}
