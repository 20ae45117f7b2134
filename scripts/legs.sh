# shellcheck shell=bash
# Sourced by scripts/test and .ci/run: runs the built tests on one GStreamer.

# shellcheck source=scripts/setup.sh
. "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

standin=$target/standin
# shellcheck disable=SC2034 # For the scripts that source this.
quick=(--release --target-dir "$target/quick" --config "$root/scripts/quick.toml")
# The program is built by itself, so that the features of its dependencies never reach the plugin's.
# shellcheck disable=SC2034 # Likewise.
but_the_program=(--workspace --exclude cudavision-daemon) program=(-p cudavision-daemon)
started=()

run_job() {
  local started=() begin=$SECONDS
  # Background jobs would ignore Ctrl-C.
  trap - INT
  "${@:2}" 2>&1 | sed -u "s/^/$1: /"
  echo "$1: passed after $((SECONDS - begin)) s"
}

# Runs a command beside the script, with the name $1 before each of its lines.
start() {
  run_job "$@" &
  started+=("$! $1")
}

# Waits for all that was started, and fails if any of it did.
finish() {
  local job failed=
  for job in "${started[@]}"; do
    wait "${job%% *}" || failed+=" '${job#* }'"
  done
  started=()
  [[ ! $failed ]] || fail "FAILED:$failed"
}

# The quick build has the same dependencies as the one that ships, so it may begin with those.
seed_quick_build() {
  [[ ! -d $target/quick/release && -d $target/release ]] || return 0
  rm -rf "$target/quick"
  mkdir "$target/quick"
  cp -a "$target/release" "$target/quick/part"
  mv "$target/quick/part" "$target/quick/release"
}

# All that the tests need beside what cargo builds.
need_test_tools() {
  need_python
  need_packages gstreamer1.0-libav
  pygobject_folder >/dev/null
  CUDAVISION_CAMERA=$(build_camera)
  CUDAVISION_SAVED_FILES=$(make_saved_files)
  export CUDAVISION_CAMERA CUDAVISION_SAVED_FILES
  make --silent --jobs "$(nproc)" --directory "$root/tests/standin" OUT="$standin"
}

# Has the tests use the stand-in and the Python package that cargo left in the folder $1.
use_build() {
  local name
  for name in libcuda.so.1 libnvcuvid.so.1 libnvjpeg.so.13; do
    ln -sf "$1/libstandin.so" "$standin/$name"
  done
  assemble_python_package "$target/python" "$1"
}

# Has what follows run on the GStreamer in the folder $1, or with none on the system's.
use_gstreamer() {
  python_path=$target/python
  if [[ ! $1 ]]; then
    # The system's PyGObject suits only the system's GStreamer.
    python_path+=:$(pygobject_folder)
    PYTHONPATH=$python_path python -c 'import gi; gi.require_version("Gst", "1.0")'
    return
  fi
  local name borrowed
  borrowed=$(mktemp -dp "$scratch")
  export LD_LIBRARY_PATH=$1/lib GST_PLUGIN_SYSTEM_PATH=$1/lib/gstreamer-1.0:$borrowed
  export GST_REGISTRY=$borrowed.bin
  # conda-forge's lacks these, and a newer GStreamer loads older plugins.
  for name in libav openh264 srt srtp; do
    [[ -e $1/lib/gstreamer-1.0/libgst$name.so ]] ||
      ln -s "$(pkg-config --variable=pluginsdir gstreamer-1.0)/libgst$name.so" "$borrowed"
  done
}

# Takes a filter, with which pytest may find nothing to run.
test_python() {
  PYTHONPATH=$python_path pytest -q -rs -p no:cacheprovider --basetemp "$(mktemp -dp "$scratch")" \
    "$root"/{bindings/python,benches}/tests "$target/python/cudavision/__init__.py" --doctest-modules \
    ${1:+-k "${1//:/}"} || [[ $? == 5 && $1 ]]
}

# Takes the folder with the program, and a filter. The tests mostly wait for their cameras.
test_program() {
  CUDAVISION_PROGRAM=$1/cudavision CUDAVISION_STANDIN=$standin pytest -q -rs -p no:cacheprovider -n 2 --dist loadfile \
    --basetemp "$(mktemp -dp "$scratch")" "$root/crates/daemon/tests" ${2:+-k "${2//:/}"} || [[ $? == 5 && ${2-} ]]
}

# Starts the leg $1 of the suite, with the rest for its arguments. The tests that go by the clock mostly
# sleep, so the others run meanwhile, at a priority that keeps them out of the way.
start_leg() {
  # Which elements GStreamer finds depends on its version and on the driver.
  GST_REGISTRY=$(mktemp -up "$scratch")
  export GST_REGISTRY
  "$suite" --list >/dev/null
  start "$1, timed" "$suite" --tag=Timed "${@:2}"
  start "$1" nice "$suite" --skip-tag=Timed "${@:2}"
}

# Runs $suite and the Python package's tests. Takes a filter, which may be empty, and the suite's
# arguments for the CPU and for the stand-in, each as one word.
run_legs() {
  local filter=$1 for_cpu=${2-} for_stand_in=${3-} libraries=${LD_LIBRARY_PATH-}
  LD_LIBRARY_PATH=$standin${libraries:+:$libraries} STANDIN_KERNELS=$standin
  export LD_LIBRARY_PATH STANDIN_KERNELS
  start_leg stand-in --skip=cpu:: ${for_stand_in:+"$for_stand_in"} ${filter:+"$filter"}
  start "stand-in, Python" test_python "$filter"
  LD_LIBRARY_PATH=$libraries
  start_leg CPU --skip=cuda:: ${for_cpu:+"$for_cpu"} ${filter:+"$filter"}
  start Python test_python "$filter"
  finish
  # Processes that share a GPU would upset the tests of time and memory.
  "$suite" --skip=cpu:: --format terse ${filter:+"$filter"}
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
suite=
