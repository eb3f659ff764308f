sched_sources = files(
  'sched/growth.c',
  'sched/policy.c',
  'sched/ranges.c',
  'sched/reorder.c',
  'sched/stripe.c',
)

# The installed library is the scheduler, which needs only libc.
libbraid = shared_library('braid', sched_sources, version: meson.project_version(), install: true)
install_headers(
  'sched/growth.h',
  'sched/policy.h',
  'sched/ranges.h',
  'sched/reorder.h',
  'sched/stripe.h',
  subdir: 'braid',
)
import('pkgconfig').generate(libbraid, description: 'Block scheduling over parallel streams')

core_dependencies = [
  dependency('libisal'),
  dependency('libuv', version: '>=1.44'),
  dependency('openssl', version: '>=3.0'),
  dependency('threads'),
]

# Faster AES-GCM, on x86-64 only. Elsewhere OpenSSL does all of TLS.
ipsec_mb = meson.get_compiler('c').find_library('IPSec_MB', required: false)

core = declare_dependency(
  include_directories: '.',
  dependencies: core_dependencies,
  link_with: static_library(
    'braid-core',
    sched_sources,
    files(
      'error.c',
      'engine/channel.c',
      'engine/gauge.c',
      'engine/link.c',
      'engine/mux.c',
      'engine/mux_receive.c',
      'engine/mux_send.c',
      'engine/net.c',
      'engine/pipe.c',
      'engine/receive.c',
      'engine/send.c',
      'engine/stream.c',
      'engine/transport.c',
      'engine/worker.c',
      'gsi/cred.c',
      'gsi/gcm.c',
      'gsi/gridmap.c',
      'gsi/gss.c',
      'gsi/issue.c',
      'gsi/names.c',
      'gsi/paths.c',
      'gsi/proxy.c',
      'gsi/records.c',
      'gsi/signing.c',
      'gsi/tls.c',
      'gsi/trust.c',
      'gsi/trustdir.c',
      'gsi/words.c',
      'store/checksum.c',
      'store/crc64.c',
      'store/dir.c',
      'store/entry.c',
      'store/file.c',
      'store/flush.c',
      'store/journal.c',
      'store/partial.c',
      'store/scan.c',
      'wire/address.c',
      'wire/codec.c',
      'wire/facts.c',
      'wire/framing.c',
      'wire/ftp.c',
      'wire/lines.c',
      'wire/text.c',
      'wire/url.c',
    ),
    c_args: ipsec_mb.found() ? ['-DBRAID_HAVE_IPSEC_MB'] : [],
    dependencies: [core_dependencies, ipsec_mb],
  ),
)
