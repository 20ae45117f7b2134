project('gst-plugin-cudavision', version: '0.1.0', license: 'MIT OR Apache-2.0', meson_version: '>= 0.60')

pkg_config = find_program('pkg-config')
cargo = find_program('cargo')
clang = find_program('clang')
run_command(pkg_config, '--print-errors', '--exists', 'gstreamer-video-1.0 >= 1.22', check: true)

# GStreamer does not look under meson's default prefix, so there we follow GStreamer instead.
plugins_dir = get_option('plugins_dir')
if plugins_dir == '' and get_option('prefix') == '/usr/local'
  plugins_dir = run_command(pkg_config, '--variable=pluginsdir', 'gstreamer-1.0', check: true).stdout().strip()
elif plugins_dir == ''
  plugins_dir = get_option('libdir') / 'gstreamer-1.0'
endif

target_dir = get_option('cargo_target_dir')
if target_dir == ''
  target_dir = meson.current_build_dir() / 'target'
endif

custom_target(
  output: 'libgstcudavision.so',
  command: [
    'sh', '-c', '"$1" build --locked --release --manifest-path "$2" && cp "$CARGO_TARGET_DIR/release/$(basename "$3")" "$3"',
    'build', cargo, files('Cargo.toml'), '@OUTPUT@',
  ],
  env: {'CARGO_TARGET_DIR': target_dir, 'CLANG': clang.full_path()},
  build_always_stale: true,
  console: true,
  install: true,
  install_dir: plugins_dir,
)
summary('Plugin folder', plugins_dir)
