//! The value of the property `stats`.

use cudavision_core::ops::infer::Tuning;

use crate::base::Stats;

#[derive(Default)]
pub struct Tally {
    pub pictures: u64,
    /// Of all runs, with a picture or not.
    pub slots: u64,
    /// The pictures of one run and the way it goes, once the model is built.
    pub way: Option<(usize, Tuning)>,
}

impl Tally {
    pub fn stats(&self) -> Stats {
        let mut fields = gst::Structure::builder("stats")
            .field("pictures", self.pictures)
            .field("slots", self.slots);
        if let Some((chunk, tuning)) = self.way {
            fields = fields
                .field("chunk", chunk as u32)
                .field("lanes", tuning.lanes as u32)
                .field("graphs", tuning.graphs)
                .field("nhwc", tuning.variant.nhwc)
                .field("fused-bias", tuning.variant.fused_bias);
        }
        Stats(fields.build())
    }
}
