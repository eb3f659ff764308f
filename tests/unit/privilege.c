#include "privilege.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "unit.h"

void test_confinement(void)
{
	bool was_root = geteuid() == 0;

	CHECK(privilege_confine(false) == 0);
	CHECK(execl("/bin/false", "false", nullptr) < 0 && errno == EPERM);
	CHECK(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) < 0 && errno == EPERM);
	CHECK(setuid(0) < 0 && seteuid(0) < 0 && setreuid(0, 1) < 0 && setresuid(1, 1, 0) < 0);
	CHECK(syscall(SYS_setuid, 1L << 32) < 0);
	CHECK(!was_root || seteuid(1) == 0);
	CHECK(privilege_drop(nullptr, nullptr) == 0);
	CHECK(setuid(2) < 0);
	_exit(0); /* a leak check would need ptrace */
}
