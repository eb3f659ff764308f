project(
  'braid',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'libdir=lib', 'b_pie=true'],
)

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
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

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
subdir('tests')
