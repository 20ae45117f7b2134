# shellcheck shell=bash
# Sourced by the other scripts. Each `need_*` installs what is missing, and says so first.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
# PyO3 is rebuilt whenever PATH changes, so a script that another one calls leaves it as it is.
[[ ! -d $HOME/.cargo/bin || :$PATH: == *:$HOME/.cargo/bin:* ]] || PATH=$PATH:$HOME/.cargo/bin

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt. If a step fails, install its equivalents of: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt: ${missing[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

has_rust() {
  local version
  version=$(rustc --version 2>/dev/null | cut -d' ' -f2) && command -v cargo >/dev/null &&
    printf '%s\n' "$1" "$version" | sort --version-sort --check=quiet
}

need_rust() {
  local oldest
  oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  has_rust "$oldest" && return
  if ! command -v rustup >/dev/null && command -v apt-get >/dev/null; then
    echo "Looking for Rust $oldest or later with apt" >&2
    as_root apt-get update -qq
    # Debian 12 keeps a current Rust under these names; later systems package rustup.
    if apt-cache show cargo-web >/dev/null 2>&1; then
      need_packages cargo-web rustc-web rustfmt-web rust-web-clippy
    elif apt-cache show rustup >/dev/null 2>&1; then
      need_packages rustup
    fi
  fi
  if ! has_rust "$oldest" && command -v rustup >/dev/null; then
    echo "Installing the stable Rust toolchain with rustup" >&2
    rustup toolchain install stable
    export RUSTUP_TOOLCHAIN=stable
  fi
  has_rust "$oldest" || fail "Rust $oldest or later is needed: see https://rustup.rs"
}

need_build_tools() {
  need_packages ca-certificates build-essential clang pkg-config libgstreamer1.0-dev \
    libgstreamer-plugins-base1.0-dev gstreamer1.0-tools gstreamer1.0-plugins-{base,good,bad}
  pkg-config --atleast-version=1.22 gstreamer-1.0 || fail "GStreamer 1.22 or later is needed"
  need_rust
}

# Puts the packages of tests/requirements.txt in a virtual environment, and that on the PATH.
need_python() {
  local venv=$target/venv requirements=$root/tests/requirements.txt
  if ! cmp -s "$requirements" "$venv/requirements.txt"; then
    need_packages python3-venv
    echo "Installing with pip, into $venv: $(xargs <"$requirements")" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$requirements"
    cp "$requirements" "$venv"
  fi
  [[ $PATH == "$venv"/bin:* ]] || PATH=$venv/bin:$PATH
}

# Prints a folder that holds the given conda-forge packages.
need_conda_packages() {
  local prefix=$target/conda/$1 installer
  shift
  if [[ $(cat "$prefix/packages" 2>/dev/null) != "$*" ]]; then
    installer=$(command -v micromamba mamba conda | head -n 1) || true
    [[ $installer ]] || fail "micromamba, mamba or conda is needed, for: $*"
    echo "Installing from conda-forge, into $prefix: $*" >&2
    rm -rf "$prefix"
    "$installer" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return
    echo "$*" >"$prefix/packages"
  fi
  echo "$prefix"
}

need_newest_gstreamer() {
  need_conda_packages gstreamer gstreamer=1.28 gst-plugins-{base,good,bad}
}

# conda-forge has no one release of 1.24 with all three sets of plugins.
need_gstreamer_1_24() {
  local prefix good
  prefix=$(need_conda_packages gstreamer-1.24 gstreamer=1.24.6 gst-plugins-{base,bad} \
    glib-networking libjpeg-turbo libsoup) || return
  good=$(need_conda_packages good-1.24 --no-deps gst-plugins-good=1.24.5) || return
  cp -u "$good"/lib/gstreamer-1.0/*.so "$prefix/lib/gstreamer-1.0" && echo "$prefix"
}

# CUDA 13 no longer assembles for sm_61.
need_ptxas() {
  need_conda_packages ptxas cuda-nvcc-tools=12.9
}

need_nvcc() {
  need_conda_packages nvcc cuda-nvcc-impl=12.9 cuda-driver-dev
}

# Prints the path of the MQTT broker.
need_mosquitto() {
  echo "$(need_conda_packages mosquitto mosquitto)/sbin/mosquitto"
}

# Unpacks promtool and prints its path. Installing its package would start a server.
need_promtool() {
  local folder=$target/prometheus
  if [[ ! -x $folder/usr/bin/promtool ]]; then
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus >&2 && dpkg-deb -x ./*.deb .) || return
  fi
  echo "$folder/usr/bin/promtool"
}

need_package_tools() {
  need_packages meson ninja-build dpkg-dev qt6-base-dev qt6-qpa-plugins python3-gi gir1.2-gstreamer-1.0 ffmpeg systemd
}

# Takes a source, the program to make, and pkg-config's flags.
compile_with_nvcc() {
  local prefix flag flags=()
  prefix=$(need_nvcc)
  for flag in "${@:3}"; do
    [[ $flag == -pthread ]] || flags+=("$flag")
  done
  "$prefix/bin/nvcc" -ccbin c++ -arch=sm_75 -w "$1" -o "$2" "${flags[@]}" \
    -L"$(dirname "$(find "$prefix/targets" -name libcuda.so)")" -lcuda
}

# Prints a folder that holds the system's PyGObject, and none of its other Python packages.
pygobject_folder() {
  need_packages python3-gi gir1.2-gstreamer-1.0 >&2
  mkdir -p "$target/pygobject"
  ln -sfn /usr/lib/python3/dist-packages/gi "$target/pygobject/gi"
  echo "$target/pygobject"
}

# Lays the built Python package out in the folder $1, from the build in $2.
assemble_python_package() {
  rm -rf "$1/cudavision"
  mkdir -p "$1"
  cp -r "$root/bindings/python/cudavision" "$1"
  cp "$2/lib_native.so" "$1/cudavision/_native.abi3.so"
}

# Takes a cargo command that builds the test suite, and prints the suite's path.
build_suite() {
  (cd "$root" && cargo "$1" --locked --test suite --message-format json-render-diagnostics "${@:2}") |
    grep -oP '"executable":"\K[^"]+/suite-[^"]+'
}

# The same beside the plugin that ships. The suite's own speed hardly counts.
build_release_suite() {
  build_suite rustc --release -- -C opt-level=1
}

# Builds the tests' RTSP camera against the system's GStreamer, and prints its path.
build_camera() {
  local flags
  need_packages libgstrtspserver-1.0-dev >&2
  read -ra flags < <(pkg-config --cflags --libs gstreamer-rtsp-server-1.0)
  mkdir -p "$target"
  cc -Wall -Wextra -Werror "$root/tests/camera.c" -o "$target/camera" "${flags[@]}" && echo "$target/camera"
}

# Prints a folder with the files that tests/saved_files.py makes. Call need_python first.
make_saved_files() {
  local folder=$target/saved-files script=$root/tests/saved_files.py
  need_packages ffmpeg >&2
  if ! cmp -s "$script" "$folder/saved_files.py"; then
    rm -rf "$folder"
    python "$script" "$folder" >&2 && cp "$script" "$folder" || return
  fi
  echo "$folder"
}
