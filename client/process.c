#include "process.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <unistd.h>

#include "store/file.h"

bool process_prepare(void)
{
	/* A file that took the place of a closed standard stream would get what is meant for that.
	 */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH) != fd)
			return false;
	setlocale(LC_CTYPE, ""); /* only that: servers' error texts are matched in English */
	signal(SIGXFSZ, SIG_IGN);
	braid_file_raise_limit();
	return true;
}
