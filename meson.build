project('cudavision', 'c', version: '0.1.0', license: 'MIT OR Apache-2.0', meson_version: '>= 0.62')

cargo = find_program('cargo')
find_program('clang')
gst = dependency('gstreamer-1.0', version: '>= 1.22')
dependency('gstreamer-video-1.0', version: '>= 1.22')
analytics = dependency('gstreamer-analytics-1.0', version: '>= 1.24', required: get_option('analytics'))

# GStreamer does not look under meson's default prefix, so there we follow GStreamer instead.
plugins_dir = get_option('plugins_dir')
if plugins_dir == '' and get_option('prefix') == '/usr/local'
  plugins_dir = gst.get_variable('pluginsdir')
elif plugins_dir == ''
  plugins_dir = get_option('libdir') / 'gstreamer-1.0'
endif

target_dir = get_option('cargo_target_dir')
if target_dir == ''
  target_dir = meson.current_build_dir() / 'target'
endif

libraries = custom_target(
  output: ['libgstcudavision.so', 'libcudavision.so.0'],
  command: [
    'sh', '-c', '''"$1" build --locked --release --manifest-path "$2" -p gst-plugin-cudavision -p cudavision-c --features "$3" && cp "$CARGO_TARGET_DIR/release/libgstcudavision.so" "$4" && cp "$CARGO_TARGET_DIR/release/libcudavision.so" "$5"''',
    'build', cargo, files('Cargo.toml'), analytics.found() ? 'analytics' : '', '@OUTPUT0@', '@OUTPUT1@',
  ],
  env: {'CARGO_TARGET_DIR': target_dir},
  build_always_stale: true,
  console: true,
  install: true,
  install_dir: [plugins_dir, get_option('libdir')],
)
if get_option('program')
  custom_target(
    output: 'cudavision',
    command: [
      'sh', '-c', '''"$1" build --locked --release --manifest-path "$2" -p cudavision-daemon && cp "$CARGO_TARGET_DIR/release/cudavision" "$3"''',
      'build', cargo, files('Cargo.toml'), '@OUTPUT@',
    ],
    env: {'CARGO_TARGET_DIR': target_dir},
    build_always_stale: true,
    console: true,
    install: true,
    install_dir: get_option('bindir'),
  )
endif
install_symlink('libcudavision.so', pointing_to: 'libcudavision.so.0', install_dir: get_option('libdir'))
install_headers('bindings/c/include/cudavision.h')
import('pkgconfig').generate(
  name: 'cudavision',
  description: 'The tensors and geometry of GStreamer samples, with no copy',
  version: meson.project_version(),
  requires: 'gstreamer-1.0',
  libraries: ['-L${libdir}', '-lcudavision'],
)

registry = {'GST_REGISTRY': meson.current_build_dir() / 'registry.bin'}
api = executable('api', 'bindings/c/tests/api.c', include_directories: 'bindings/c/include',
  dependencies: gst, link_args: libraries[1].full_path(), link_depends: libraries,
  build_rpath: meson.current_build_dir(), build_by_default: false)
test('the C interface', api, env: registry, timeout: 300)
launch = find_program('gst-launch-1.0', required: false, disabler: true)
test('the plugin', launch, depends: libraries, env: registry, timeout: 300,
  args: ['--gst-plugin-load', libraries[0].full_path(), 'videotestsrc', 'num-buffers=3', '!', 'cudaletterbox', '!', 'fakesink'])

summary({'Plugin folder': plugins_dir, 'Analytics metas': analytics.found()})
