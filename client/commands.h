/* braid's commands. Each reports its own errors, and the first of them decides the exit status. */
#pragma once
#include "options.h"

typedef void command_fn(const struct options *options);

command_fn command_cp, command_sync;
command_fn command_doctor, command_probe, command_remote;
command_fn command_ls, command_stat, command_sum;
command_fn command_mkdir, command_rm, command_mv;
command_fn command_cred_init, command_cred_proxy, command_cred_info;
