//! Carries out the steps of the clips, and starts a new file where one could not be written.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cudavision_core::analytics::clips;
use gst::prelude::*;
use parking_lot::{Mutex, RwLock};

use super::file::{Cadence, File, Sample};
use crate::log::log;

/// So much video passes before a disk that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// A disk has recovered when a file has been finished, or has grown for so long. The next failure
/// is then a new warning.
const RECOVERY: Duration = Duration::from_secs(60);

pub type Step = clips::Step<Sample, Arc<[u8]>>;

pub enum Job {
    Step(Step, Cadence),
    /// Frames of that clip were dropped here.
    Loss(u64),
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub files: u64,
    pub frames: u64,
    pub drops: u64,
    pub is_failing: bool,
    /// The losses that still wait behind other jobs, whose success says nothing of the disk now.
    pub losses_ahead: u32,
}

/// Counts, and tells the application.
pub struct Reporter {
    element: glib::WeakRef<gst::Element>,
    is_silenced: RwLock<bool>,
    folder: PathBuf,
    pub tally: Mutex<Tally>,
}

impl Reporter {
    pub fn new(element: &gst::Element, folder: PathBuf) -> Arc<Self> {
        let (is_silenced, tally) = Default::default();
        Arc::new(Self { element: element.downgrade(), is_silenced, folder, tally })
    }

    pub fn element(&self) -> Option<gst::Element> {
        self.element.upgrade()
    }

    /// All messages are posted within this, since shared threads may outlast the element's run.
    pub fn tell(&self, post: impl FnOnce(&gst::Element)) {
        let is_silenced = self.is_silenced.read_recursive();
        self.element().filter(|_| !*is_silenced).inspect(post);
    }

    /// Waits for the message that is being posted, and allows no more. A stopped bin may be freed, and
    /// its bus would still hand a message to it.
    pub fn silence(&self) {
        *self.is_silenced.write() = true;
    }

    /// Warns once for each outage.
    pub fn fail(&self, reason: &str) {
        if std::mem::replace(&mut self.tally.lock().is_failing, true) {
            return;
        }
        let text = format!("Cannot record to {:?}, and retrying: {reason}", self.folder);
        self.warn_of_loss(gst::ResourceError::Write, &text);
    }

    pub fn warn_of_loss(&self, kind: impl gst::MessageErrorDomain, text: &str) {
        let details = gst::Structure::new_empty("not-recorded");
        self.tell(|element| gst::element_warning!(element, kind, ("{text}"), details: details));
    }

    fn recover(&self) {
        let mut tally = self.tally.lock();
        tally.is_failing &= tally.losses_ahead > 0;
    }

    fn announce(&self, fields: gst::Structure) {
        self.tally.lock().files += 1;
        self.tell(|element| {
            log!(info, element, "{fields}");
            let _ =
                element.post_message(gst::message::Element::builder(fields).src(element).build());
        });
    }
}

pub struct Writer {
    reporter: Arc<Reporter>,
    /// By the number of the clip.
    files: BTreeMap<u64, File>,
    failed_at: Option<Duration>,
}

impl Writer {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self { reporter, files: BTreeMap::new(), failed_at: None }
    }

    pub fn run(&mut self, job: Job) {
        match job {
            Job::Step(Step::Frame(clip, sample), cadence) => self.write(clip, sample, cadence),
            Job::Step(Step::Note(clip, line), _) => {
                _ = self.files.get(&clip).inspect(|it| it.add_line(&line))
            }
            Job::Step(Step::End(clip), _) => _ = self.files.get_mut(&clip).map(File::end),
            Job::Step(Step::Close(clip), _) => {
                if self.close(clip) {
                    self.reporter.recover();
                }
            }
            Job::Loss(clip) => {
                self.close(clip);
                self.reporter.tally.lock().losses_ahead -= 1;
            }
        }
    }

    fn write(&mut self, clip: u64, sample: Sample, cadence: Cadence) {
        let (time, is_key) = (sample.time, sample.is_key());
        if self.files.get(&clip).is_some_and(|file| file.failure().is_some()) {
            self.close(clip);
            self.failed_at = Some(time);
        }
        let may_start =
            is_key && self.failed_at.is_none_or(|failed| time.abs_diff(failed) >= RETRY);
        if may_start && !self.files.contains_key(&clip) {
            self.files.insert(clip, File::new(&self.reporter.folder, &sample));
        }
        let Some(file) = self.files.get_mut(&clip) else {
            return self.reporter.tally.lock().drops += 1;
        };
        file.push(sample, cadence);
        self.reporter.tally.lock().frames += 1;
        if is_key && file.has_lasted(RECOVERY) && file.failure().is_none() {
            self.reporter.recover();
        }
    }

    /// Gives whether the clip had a file, and that is whole.
    fn close(&mut self, clip: u64) -> bool {
        let Some(mut file) = self.files.remove(&clip) else { return false };
        let (fields, failure) = (file.close(), file.failure());
        drop(file);
        failure.iter().for_each(|reason| self.reporter.fail(reason));
        fields.into_iter().for_each(|fields| self.reporter.announce(fields));
        failure.is_none()
    }
}
