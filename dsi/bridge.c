#include <fcntl.h>
#include <globus_xio_file_driver.h>
#include <unistd.h>

#include "dsi.h"

/* The server's loop watches only XIO handles, so the pipe is made into one. */
static globus_result_t wrap_pipe(struct bridge *bridge)
{
	globus_xio_driver_t driver = nullptr;
	globus_xio_stack_t stack = nullptr;
	globus_xio_attr_t attr = nullptr;
	globus_result_t result = globus_xio_driver_load("file", &driver);

	if (!result)
		result = globus_xio_stack_init(&stack, nullptr);
	if (!result)
		result = globus_xio_stack_push_driver(stack, driver);
	if (!result)
		result = globus_xio_attr_init(&attr);
	if (!result)
		result = globus_xio_attr_cntl(attr, driver, GLOBUS_XIO_FILE_SET_HANDLE,
					      bridge->pipe[0]);
	if (!result)
		result = globus_xio_handle_create(&bridge->handle, stack);
	if (!result)
		result = globus_xio_open(bridge->handle, nullptr, attr);
	if (attr)
		globus_xio_attr_destroy(attr);
	if (stack)
		globus_xio_stack_destroy(stack);
	return result;
}

int bridge_init(struct bridge *bridge, struct braid_error *err)
{
	int rc = braid_checked(pipe2(bridge->pipe, O_CLOEXEC | O_NONBLOCK));

	sem_init(&bridge->done, 0, 0);
	if (rc == 0 && wrap_pipe(bridge) != GLOBUS_SUCCESS)
		rc = -EIO;
	return braid_file_error(err, rc, "reach the server's loop");
}

void bridge_dispose(struct bridge *bridge)
{
	if (bridge->handle)
		globus_xio_close(bridge->handle, nullptr);
	if (bridge->pipe[1]) {
		close(bridge->pipe[0]);
		close(bridge->pipe[1]);
	}
}

static void on_bell(globus_xio_handle_t handle, globus_result_t result, globus_byte_t *buffer,
		    globus_size_t len, globus_size_t count, globus_xio_data_descriptor_t descriptor,
		    void *arg)
{
	struct bridge *bridge = arg;

	if (result != GLOBUS_SUCCESS) /* the server is shutting down */
		return;
	/* After the last call, the next errand may have the bridge already. */
	bool last = bridge->last;

	bridge->call(bridge->arg);
	if (!last) {
		bridge_open(bridge);
		sem_post(&bridge->done);
	}
}

void bridge_open(struct bridge *bridge)
{
	globus_xio_register_read(bridge->handle, &bridge->bell, 1, 1, nullptr, on_bell, bridge);
}

static bool ring(struct bridge *bridge, void (*call)(void *arg), void *arg, bool last)
{
	bridge->call = call;
	bridge->arg = arg;
	bridge->last = last;
	return write(bridge->pipe[1], "", 1) == 1;
}

void bridge_call(struct bridge *bridge, void (*call)(void *arg), void *arg)
{
	if (ring(bridge, call, arg, false))
		sem_wait(&bridge->done);
}

void bridge_call_last(struct bridge *bridge, void (*call)(void *arg), void *arg)
{
	ring(bridge, call, arg, true);
}
