install_subdir(
  '.',
  exclude_directories: 'man',
  exclude_files: 'meson.build',
  strip_directory: true,
  install_dir: doc_directory,
)

# A man page is made by running its program.
foreach name, program : meson.can_run_host_binaries() ? programs : {}
  section = name in for_root ? '8' : '1'
  meson.add_install_script(
    python,
    files('man/fill.py'),
    files(f'man/@name@.@section@.in'),
    program,
    meson.project_version(),
    get_option('prefix') / get_option('mandir') / f'man@section@/@name@.@section@',
  )
endforeach
