braid_net = executable(
  'braid-net',
  files('controls.c', 'main.c', 'objects.c', 'queues.c', 'router.c', 'share.c', 'shim.c', 'tc.c', 'tuning.c'),
  c_args: '-DBRAID_TC_DIRECTORY="@0@"'.format(get_option('prefix') / tc_directory),
  dependencies: [core, bpf, dependency('jansson'), dependency('libsystemd')],
  install: true,
  install_dir: get_option('sbindir'),
)
