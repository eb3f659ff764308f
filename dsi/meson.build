version = meson.project_version().split('.')

# The engine's threads may outlive the server's use of the module, so it is never unloaded.
shared_module(
  'globus_gridftp_server_braid',
  files('bridge.c', 'channel.c', 'errand.c', 'folder.c', 'listing.c', 'module.c', 'settings.c'),
  c_args: ['-DBRAID_MAJOR=' + version[0], '-DBRAID_MINOR=' + version[1]],
  dependencies: [core, globus],
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true,
)
