#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void braid_error_set(struct braid_error *err, enum braid_fault fault, int code, const char *format,
		     ...)
{
	/* Built aside, so that the arguments may quote the error being replaced. */
	struct braid_error fresh = { .fault = fault, .code = code };
	va_list args;

	va_start(args, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, args);
	va_end(args);
	*err = fresh;
}

void braid_error_set_system(struct braid_error *err, enum braid_fault fault, int code,
			    const char *action)
{
	braid_error_set(err, fault, code, "cannot %s: %s", action, strerror(code));
}
