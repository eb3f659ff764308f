install_data('gridftp.conf', 'logrotate.conf', 'sysctl.conf', install_dir: doc_directory / 'examples')

# systemd does not look in libdir.
unit_directory = 'lib/systemd/system'
install_data('systemd/braid-server.socket', install_dir: unit_directory)
units = { 'braid-server': ['braid-server'], 'braid-net': ['braid-net', 'braid-share'] }

bash_directory = get_option('prefix') / get_option('datadir') / 'bash-completion/completions'
foreach name, program : programs
  install_data('completion/braid.bash', rename: name, install_dir: bash_directory)
  configure_file(
    input: 'completion/braid.zsh.in',
    output: '_' + name,
    configuration: { 'program': name, 'bash_directory': bash_directory },
    install_dir: get_option('datadir') / 'zsh/site-functions',
  )
  foreach unit : units.get(name, [])
    configure_file(
      input: f'systemd/@unit@.service.in',
      output: '@BASENAME@',
      configuration: { 'program': get_option('prefix') / get_option('sbindir') / name },
      install_dir: unit_directory,
    )
  endforeach
endforeach
