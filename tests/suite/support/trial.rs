//! Lists a test once for each backend that it is for.

use std::process::Command;

use libtest_mimic::Trial;
use parking_lot::RwLock;

use super::{Backend, cuda};

/// Set in a process that runs one test.
const ALONE: &str = "CUDAVISION_TEST_ALONE";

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
    /// A machine on which no other test runs, since it goes by the clock.
    EachBackendInPeace,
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

pub fn trials_of(name: &str, needs: Needs, can_run: bool, test: fn(Backend)) -> Vec<Trial> {
    static GPU: RwLock<()> = RwLock::new(());
    static MACHINE: RwLock<()> = RwLock::new(());
    let backends: &[Backend] = match needs {
        Needs::Nothing => &[Backend::Cpu],
        Needs::EachBackend | Needs::EachBackendAlone | Needs::EachBackendInPeace => {
            &[Backend::Cpu, Backend::Cuda]
        }
        Needs::Gpu | Needs::WholeGpu | Needs::GpuAlone => &[Backend::Cuda],
    };
    let own_process = matches!(needs, Needs::GpuAlone | Needs::EachBackendAlone);
    let trial = |&backend: &Backend| {
        let on_gpu = backend == Backend::Cuda;
        let leg = if on_gpu && cuda::is_stand_in() { "standin" } else { backend.nick() };
        let name = format!("{leg}::{}", name.trim_start_matches("suite::"));
        let trial = Trial::test(name.clone(), move || {
            let peace = (needs == Needs::EachBackendInPeace).then(|| MACHINE.write());
            let _bustle = peace.is_none().then(|| MACHINE.read());
            let whole = (on_gpu && (own_process || needs == Needs::WholeGpu)).then(|| GPU.write());
            let _share = (on_gpu && whole.is_none()).then(|| GPU.read());
            if own_process && !is_alone() {
                let output = alone(&name).output()?;
                let log = [output.stdout, output.stderr].concat();
                assert!(
                    output.status.success(),
                    "{}: {}",
                    output.status,
                    String::from_utf8_lossy(&log)
                );
            } else {
                test(backend);
            }
            Ok(())
        });
        trial.with_ignored_flag(!can_run || (on_gpu && !cuda::has_gpu()))
    };
    backends.iter().map(trial).collect()
}

/// Defines a module's `trials()` from groups of `Needs if condition => [tests]`.
macro_rules! trials {
    ($($needs:ident $(if $condition:expr)? => [$($test:ident),* $(,)?]),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            use $crate::support::trial::{Needs, trials_of};
            let mut all = Vec::new();
            $(
                let can_run = [$($condition)?].into_iter().all(|holds: bool| holds);
                $(
                    let name = concat!(module_path!(), "::", stringify!($test));
                    all.extend(trials_of(name, Needs::$needs, can_run, $test));
                )*
            )*
            all
        }
    };
}
pub(crate) use trials;
