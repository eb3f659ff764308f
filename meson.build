project(
  'braid',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  # c2x is C23, by the only name that Debian 12's Meson knows.
  default_options: ['c_std=c2x', 'warning_level=2', 'buildtype=debugoptimized', 'libdir=lib', 'b_pie=true'],
)

compiler = meson.get_compiler('c')
if not compiler.version().version_compare(compiler.get_id() == 'gcc' ? '>=16' : '>=22')
  error('braid needs GCC 16 or clang 22. Name one in CC, such as CC=clang-22.')
endif
python = find_program('python3.15', 'python3', version: '>=3.15')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBRAID_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wvla',
  '-Wno-unused-parameter', # callbacks
  '-Wno-format-truncation', # messages are cut on purpose
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  language: 'c',
)
# Or an address that is given as IPv4 keeps, past its end, whatever the stack held.
add_project_arguments(compiler.get_supported_arguments('-fzero-init-padding-bits=all'), language: 'c')
# With 'plain', a distribution chooses.
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-D_FORTIFY_SOURCE=2', language: 'c')
endif
# Packages find debugging symbols by the build id, which not every GCC asks for.
add_project_link_arguments('-Wl,-z,relro,-z,now,--build-id', language: 'c')

subdir('lib')
subdir('lib/kernel')
subdir('server')
subdir('server/net')
subdir('client')
globus = []
foreach name : ['gridftp-server', 'gridftp-server-control', 'xio', 'gssapi-gsi', 'common']
  globus += dependency('globus-' + name, include_type: 'system', required: get_option('dsi'), disabler: true)
endforeach
subdir('dsi')

# Each has a man page and completion, and those for root have a unit.
programs = {
  'braid': meson.project_build_root() / 'client/braid',
  'braid-url-copy': meson.project_build_root() / 'client/braid-url-copy',
  'braid-plot': meson.project_source_root() / 'client/plot.py',
  'braid-server': meson.project_build_root() / 'server/braid-server',
}
if not is_disabler(braid_net)
  programs += { 'braid-net': braid_net.full_path() }
endif
for_root = ['braid-server', 'braid-net']
doc_directory = get_option('datadir') / 'doc/braid'
subdir('conf')
subdir('docs')

if get_option('tests')
  subdir('tests')
endif
