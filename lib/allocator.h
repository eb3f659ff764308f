/* For programs only: linking allocator.c puts it in front of malloc for the whole process.
 *
 * braid's own code turns a failed allocation into -ENOMEM, but the libraries beneath it do worse.
 * libuv aborts, libseccomp crashes or spins, a memory stream drops text, and the resolver says that
 * the host is unknown. So a client or a login ends at once instead. That harms no file, since an
 * end may be killed at any moment. */
#pragma once

/* From now on, a failed allocation calls last_words and exits with BRAID_FAULT_FILES. Call it while
 * there is one thread. */
void braid_allocator_guard(void (*last_words)(void));
