#include "process.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <unistd.h>

#include "allocator.h"
#include "engine/engine.h"
#include "report.h"
#include "store/file.h"

bool process_prepare(void)
{
	struct braid_error err;

	braid_allocator_guard(report_no_memory);
	/* A file that took the place of a closed standard stream would get what is meant for that.
	 */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH) != fd)
			return false;
	setlocale(LC_CTYPE, ""); /* only that: servers' error texts are matched in English */
	signal(SIGXFSZ, SIG_IGN);
	braid_file_raise_limit();
	if (braid_file_error(&err, braid_engine_prepare(), "start") == 0)
		return true;
	report_error("", nullptr, &err);
	return false;
}
