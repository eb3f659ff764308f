executable('floor', 'bench/floor.c', dependencies: core_dependencies)
executable(
  'unit-tests',
  files(
    '../server/privilege.c',
    'unit/bundles.c',
    'unit/choices.c',
    'unit/laws.c',
    'unit/main.c',
    'unit/manager.c',
    'unit/messages.c',
    'unit/policies.c',
    'unit/privilege.c',
    'unit/records.c',
    'unit/sched.c',
    'unit/shares.c',
    'unit/store.c',
    'unit/wire.c',
  ),
  bundle_sources,
  include_directories: '../server',
  dependencies: [core, dependency('libcap'), dependency('libseccomp')],
)
executable('wire', 'testbed/wire.c', dependencies: dependency('threads'))
executable('channels', 'bench/channels.c', include_directories: '../lib', link_with: libbraid_bundle)
executable('decisions', 'bench/decisions.c', include_directories: '../lib', link_with: libbraid)
executable('managed', 'bench/managed.c', include_directories: '../lib', link_with: libbraid)
shared_module('inject', 'faults/inject.c', name_prefix: '', override_options: ['b_sanitize=none'])
shared_module('race', 'faults/race.c', name_prefix: '', dependencies: dependency('threads'))
