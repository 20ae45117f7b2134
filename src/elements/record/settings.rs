//! The values of `cudarecord`'s properties.

use std::path::PathBuf;
use std::time::Duration;

use cudavision_core::analytics::clips;
use cudavision_core::ops::PlanError;

pub const DEFAULT_MARGIN: u32 = 5000;
pub const DEFAULT_MAX_DURATION: u32 = 300_000;
/// Two minutes at 4 Mbit/s, which is two groups of a camera with a smart codec.
pub const DEFAULT_BUFFER_SIZE: u32 = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionRecordMode")]
pub enum Mode {
    #[default]
    Events,
    Continuous,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub folder: Option<String>,
    pub camera: Option<String>,
    pub mode: Mode,
    pub before: u32,
    pub after: u32,
    pub max_duration: u32,
    pub buffer_size: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            folder: None,
            camera: None,
            mode: Mode::default(),
            before: DEFAULT_MARGIN,
            after: DEFAULT_MARGIN,
            max_duration: DEFAULT_MAX_DURATION,
            buffer_size: DEFAULT_BUFFER_SIZE,
        }
    }
}

impl Settings {
    /// It is absolute, so that it stays the same if the process changes its directory.
    pub fn folder(&self) -> Result<PathBuf, PlanError> {
        let folder = self.folder.as_deref().filter(|folder| !folder.is_empty());
        let folder = folder.ok_or_else(|| PlanError("folder is not set".into()))?;
        std::path::absolute(folder)
            .map_err(|error| PlanError(format!("folder is {folder:?}: {error}")))
    }

    pub fn for_clips(&self) -> clips::Settings {
        let [before, after, max_duration] =
            [self.before, self.after, self.max_duration].map(|it| Duration::from_millis(it.into()));
        let (is_continuous, max_bytes) = (self.mode == Mode::Continuous, self.buffer_size as usize);
        clips::Settings { is_continuous, before, after, max_duration, max_bytes }
    }
}
