//! Goes on with a camera's continuous recording while its group is down. It decodes nothing, and so
//! needs no GPU and no model.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use gst::prelude::*;

use super::branch::{recorder, source};
use super::{clip_of, place, reason, tells_of_lost_video};
use crate::log::log;
use crate::site::schema::Camera;
use crate::state::State;

pub struct Standby {
    pub settings: Camera,
    pipeline: gst::Pipeline,
}

impl Standby {
    pub fn start(camera: &Camera, state: &Arc<State>) -> Result<Self> {
        let source = source(camera, camera.record_uri.as_ref().unwrap_or(&camera.uri))?;
        let recorder = recorder(camera, &state.store.clips_folder())?;
        place(&source, None);
        let pipeline = gst::Pipeline::new();
        pipeline.add_many([&source, &recorder])?;
        source.link_pads(Some("encoded"), &recorder, Some("video"))?;
        let (name, state) = (camera.name.clone(), state.clone());
        pipeline.bus().expect("a pipeline has one").set_sync_handler(move |_, message| {
            clip_of(message).into_iter().for_each(|it| state.archivist.add(it));
            let is_error = message.type_() == gst::MessageType::Error;
            if is_error || tells_of_lost_video(message) {
                log!("{name}: not recorded: {}", reason(message));
            }
            if is_error { gst::BusSyncReply::Pass } else { gst::BusSyncReply::Drop }
        });
        // A failure comes as a message, with its reason.
        let _ = pipeline.set_state(gst::State::Playing);
        Ok(Self { settings: camera.clone(), pipeline })
    }

    pub fn has_failed(&self) -> bool {
        self.pipeline.bus().is_some_and(|bus| bus.have_pending())
    }

    /// Finishes the clip on a thread of its own, since a server or a disk may keep it waiting.
    pub fn stop(self) -> JoinHandle<()> {
        std::thread::spawn(move || {
            let _ = self.pipeline.set_state(gst::State::Null);
            // The messages on the bus hold the elements, even if the pipeline never started.
            self.pipeline.bus().inspect(|bus| bus.set_flushing(true));
        })
    }
}
