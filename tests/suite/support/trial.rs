//! Lists a test once for each backend that it is for, with its tags.

use std::process::Command;

use libtest_mimic::Trial;
use parking_lot::RwLock;
use serde::de::IntoDeserializer;

use super::{Backend, cuda};

/// Set in a process that runs one test.
const ALONE: &str = "CUDAVISION_TEST_ALONE";
/// If this is set, the machine must have all that the tests look for, but for what it lists.
const MAY_LACK: &str = "CUDAVISION_MAY_LACK";

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    EachBackend,
    Gpu,
    /// A GPU that no other test is using.
    WholeGpu,
    /// That, and a process of its own, in which GStreamer's leaks tracer runs.
    GpuAlone,
    EachBackendAlone,
    /// No other test beside it, but for those of a lower priority, since it goes by the clock.
    EachBackendInPeace,
}

/// What the scripts pick tests by, with `--tag=Name` and `--skip-tag=Name`.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
pub enum Tag {
    /// It checks what kernels make. The sanitizers run it, and so does the PTX for old cards.
    Pixels,
    /// It tries sizes and settings, on which the version of GStreamer has no bearing.
    Sweep,
    /// It tests the stand-in, in orders of threads that it picks itself.
    Planted,
    /// It mostly sleeps, and has deadlines. Each test that needs peace has this tag.
    Timed,
    /// Its kernels load bytes that no one has written, and discard them: the rest of a row's last
    /// vector, or the margin of a sweep's table. initcheck would object.
    ReadsPadding,
    /// It repeats a launch, which tells a sanitizer nothing new and takes it many minutes.
    Repeats,
    /// racecheck loses track of one of its launches.
    ConfusesRacecheck,
}

/// A test for one backend.
pub struct Listed {
    trial: Trial,
    tags: Vec<Tag>,
}

/// The command line.
pub struct Choice {
    arguments: libtest_mimic::Arguments,
    /// Each tag, and whether a test must have it or lack it.
    tags: Vec<(Tag, bool)>,
}

impl Choice {
    pub fn from_args() -> Self {
        let (mut tags, mut others) = (Vec::new(), Vec::new());
        for argument in std::env::args() {
            match argument.split_once('=') {
                Some((flag @ ("--tag" | "--skip-tag"), name)) => {
                    let tag: Result<_, serde::de::value::Error> =
                        serde::Deserialize::deserialize(name.into_deserializer());
                    tags.push((tag.expect(flag), flag == "--tag"));
                }
                _ => others.push(argument),
            }
        }
        Self { arguments: libtest_mimic::Arguments::from_iter(others), tags }
    }

    pub fn run(&self, tests: impl Iterator<Item = Listed>) -> std::process::ExitCode {
        let chosen =
            tests.filter(|test| self.tags.iter().all(|(tag, has)| test.tags.contains(tag) == *has));
        libtest_mimic::run(&self.arguments, chosen.map(|test| test.trial).collect()).exit_code()
    }
}

/// Gives `is_there`. Every look for a plugin, a server or files goes through this, so that in CI no
/// test is passed over for lack of one.
pub fn has(what: &str, is_there: bool) -> bool {
    let is_excused = |list: String| list.split_whitespace().any(|it| it == what);
    assert!(
        is_there || std::env::var(MAY_LACK).map_or(true, is_excused),
        "{what} is missing: install it, or if it cannot be had here, add it to {MAY_LACK}"
    );
    is_there
}

pub fn is_alone() -> bool {
    std::env::var_os(ALONE).is_some()
}

/// Runs the test of that full name in a new process.
pub fn alone(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([name, "--exact", "--include-ignored"])
        .env(ALONE, "1")
        .env("GST_TRACERS", "leaks");
    command
}

pub fn trials_of(
    name: &str,
    needs: Needs,
    tags: &[Tag],
    can_run: impl Fn() -> bool,
    test: impl Fn(Backend) + Clone + Send + 'static,
) -> Vec<Listed> {
    let backends: &[Backend] = match needs {
        Needs::Nothing => &[Backend::Cpu],
        Needs::EachBackend | Needs::EachBackendAlone | Needs::EachBackendInPeace => {
            &[Backend::Cpu, Backend::Cuda]
        }
        Needs::Gpu | Needs::WholeGpu | Needs::GpuAlone => &[Backend::Cuda],
    };
    let implied = (needs == Needs::EachBackendInPeace).then_some(Tag::Timed);
    let listed = |&backend: &Backend| {
        let on_gpu = backend == Backend::Cuda;
        let leg = if on_gpu && cuda::is_stand_in() { "standin" } else { backend.nick() };
        let (name, test) = (format!("{leg}::{}", name.trim_start_matches("suite::")), test.clone());
        let trial = Trial::test(name.clone(), move || {
            run(&name, needs, backend, &test);
            Ok(())
        });
        // With no GPU, what only a GPU's tests look for is not missing.
        let is_ignored = (on_gpu && !cuda::has_gpu()) || !can_run();
        Listed {
            trial: trial.with_ignored_flag(is_ignored),
            tags: tags.iter().copied().chain(implied).collect(),
        }
    };
    backends.iter().map(listed).collect()
}

fn run(name: &str, needs: Needs, backend: Backend, test: &dyn Fn(Backend)) {
    static GPU: RwLock<()> = RwLock::new(());
    static MACHINE: RwLock<()> = RwLock::new(());
    let on_gpu = backend == Backend::Cuda;
    let own_process = matches!(needs, Needs::GpuAlone | Needs::EachBackendAlone);
    let peace = (needs == Needs::EachBackendInPeace).then(|| MACHINE.write());
    let _bustle = peace.is_none().then(|| MACHINE.read());
    // Each process has a stand-in of its own.
    let takes_whole = needs == Needs::WholeGpu || (own_process && !cuda::is_stand_in());
    let whole = (on_gpu && takes_whole).then(|| GPU.write());
    let _share = (on_gpu && whole.is_none() && !own_process).then(|| GPU.read());
    if own_process && !is_alone() {
        let output = alone(name).output().unwrap();
        let log = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&log));
    } else {
        test(backend);
    }
}

/// Defines a module's `trials()` from groups of `Needs if condition => [tests]`. `#![Tag, ...]` at
/// the top tags all of them, and `#[Tag, ...]` before a test that one.
macro_rules! trials {
    (
        $(#![$($shared:ident),+])?
        $($needs:ident $(if $condition:expr)? => [$($(#[$($tag:ident),+])? $test:ident),* $(,)?]),*
        $(,)?
    ) => {
        pub fn trials() -> Vec<$crate::support::trial::Listed> {
            use $crate::support::trial::{Needs, Tag, trials_of};
            let shared: &[Tag] = &[$($(Tag::$shared),+)?];
            let mut all = Vec::new();
            $(
                let can_run: fn() -> bool = || [$($condition)?].into_iter().all(|holds: bool| holds);
                $(
                    let name = concat!(module_path!(), "::", stringify!($test));
                    let tags = [shared, &[$($(Tag::$tag),+)?]].concat();
                    all.extend(trials_of(name, Needs::$needs, &tags, can_run, $test as fn(_)));
                )*
            )*
            all
        }
    };
}
pub(crate) use trials;
