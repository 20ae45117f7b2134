//! Asks `tests/oracle.py` what OpenCV gives. `PYTHON` names an interpreter that has it.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::Frame;

/// The sources are built in, since a GPU machine may not have the checkout.
const LOADER: &str = "
import sys, types
*modules, main = sys.argv[1:]
for name, source in zip(modules[::2], modules[1::2]):
    exec(source, vars(sys.modules.setdefault(name, types.ModuleType(name))))
exec(main)
";

pub fn python() -> Command {
    let mut python = Command::new(std::env::var("PYTHON").unwrap_or_else(|_| "python3".into()));
    // The bundle's libraries are for GStreamer, and would shadow Python's own.
    python.env_remove("LD_LIBRARY_PATH");
    // Their idle threads spin, and the tests already take every core.
    python.env("OPENBLAS_NUM_THREADS", "1").env("OPENCV_FOR_THREADS_NUM", "1");
    python
}

struct Oracle {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Oracle {
    fn start() -> Self {
        let mut process = python()
            .args(["-c", LOADER])
            .args(["oracle_fuse", include_str!("../../oracle_fuse.py")])
            .args(["oracle_jpeg", include_str!("../../oracle_jpeg.py")])
            .args(["oracle_morph", include_str!("../../oracle_morph.py")])
            .args(["oracle_motion", include_str!("../../oracle_motion.py")])
            .arg(include_str!("../../oracle.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run Python: {error}"));
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn ask(
        &mut self,
        input: &Frame,
        chain: &str,
        output: &str,
        history: bool,
    ) -> std::io::Result<Frame> {
        let request = serde_json::json!({
            "chain": chain, "format": input.format, "width": input.width, "height": input.height,
            "aspect": f64::from(input.pixel_aspect.0) / f64::from(input.pixel_aspect.1),
            "siting": input.chroma_site.unwrap_or("mpeg2"),
            "bytes": input.bytes.len(), "output": output, "history": history,
        });
        let requests = self.process.stdin.as_mut().unwrap();
        requests.write_all(format!("{request}\n").as_bytes())?;
        requests.write_all(&input.bytes)?;

        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        let header: serde_json::Value = serde_json::from_str(&line)?;
        let number = |name: &str| header[name].as_u64().unwrap();
        let mut bytes = vec![0; number("bytes") as usize];
        self.answers.read_exact(&mut bytes)?;
        Ok(Frame::new(output, (number("width") as u32, number("height") as u32), bytes))
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // Closes its input, which ends it.
        let _ = self.process.wait();
    }
}

/// What OpenCV makes of `input`, doing what the elements in `chain` should.
pub fn expected(input: &Frame, chain: &str, output: &str) -> Frame {
    ask(input, chain, output, false)
}

/// The same for an element that remembers, after the frames that this thread asked about last.
pub fn expected_next(input: &Frame, chain: &str, output: &str) -> Frame {
    ask(input, chain, output, true)
}

fn ask(input: &Frame, chain: &str, output: &str, history: bool) -> Frame {
    thread_local! {
        static ORACLE: RefCell<Option<Oracle>> = const { RefCell::new(None) };
    }
    let mut oracle = ORACLE.take().unwrap_or_else(Oracle::start);
    let answer = oracle.ask(input, chain, output, history);
    let answer = answer.unwrap_or_else(|error| {
        panic!("OpenCV gave no answer to {chain} (use scripts/test): {error}")
    });
    ORACLE.set(Some(oracle));
    answer
}
