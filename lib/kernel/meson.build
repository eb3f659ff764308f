clang = find_program('clang-22', 'clang', version: '>=22', required: get_option('kernel'), disabler: true)
bpftool = find_program('bpftool', dirs: '/usr/sbin', required: get_option('kernel'), disabler: true)
libbpf = dependency('libbpf', version: '>=1.1', required: get_option('kernel'), disabler: true)

# Debian keeps <asm/types.h> in a directory that is named like that of its libraries.
multiarch = import('fs').name(libbpf.get_variable('libdir'))

# Each BPF object becomes a header, so braid-net needs no file beside it.
skeletons = []
foreach name : ['activation', 'controls', 'router', 'shim']
  object = custom_target(
    input: 'bpf' / name + '.bpf.c',
    output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [
      [clang, '-target', 'bpf', '-std=gnu23', '-O2', '-g', '-Wall', get_option('werror') ? '-Werror' : []],
      ['-I', meson.current_source_dir() / '..', '-I/usr/include' / multiarch],
      ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  skeletons += custom_target(
    input: object,
    output: name + '.skel.h',
    command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', name],
    capture: true,
  )
endforeach
bpf = declare_dependency(
  sources: skeletons,
  include_directories: include_directories('.', is_system: true),
  dependencies: libbpf,
)

tc_directory = get_option('libdir') / 'tc'
foreach name : ['q_afcd', 'q_fall']
  shared_module(
    name,
    'qdisc/tc_plugin.c',
    name_prefix: '',
    include_directories: '..',
    link_args: f'-Wl,-soname,@name@.so', # or the two would have one build id
    install: true,
    install_dir: tc_directory,
  )
endforeach

# The modules' sources, where DKMS looks for them under a prefix of /usr.
dkms_directory = 'src/braid-' + meson.project_version()
install_data('afd.h', 'law.h', install_dir: dkms_directory)
install_subdir('qdisc', exclude_files: 'tc_plugin.c', install_dir: dkms_directory)
configure_file(
  input: '../../packaging/dkms.conf.in',
  output: 'dkms.conf',
  configuration: { 'VERSION': meson.project_version() },
  install_dir: dkms_directory,
)
