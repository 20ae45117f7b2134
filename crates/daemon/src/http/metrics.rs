//! Prometheus metrics, made from the present state for each scrape, so that a camera that has left has none.

use anyhow::Result;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use super::{Reply, Shared, blocking};
use crate::state::{CameraStatus, State};

struct Page(Registry);

impl Page {
    /// A name that ends in `_total` is a counter's. Rows with the same labels add up.
    fn add<const N: usize, T: AsRef<str> + std::fmt::Debug>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([T; N], u64)>,
    ) -> Result<()> {
        let options = Opts::new(name, help).namespace("cudavision");
        if name.ends_with("_total") {
            let family = IntCounterVec::new(options, &labels)?;
            rows.into_iter()
                .for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
            Ok(self.0.register(Box::new(family))?)
        } else {
            let family = IntGaugeVec::new(options, &labels)?;
            rows.into_iter()
                .for_each(|(labels, value)| family.with_label_values(&labels).add(value as i64));
            Ok(self.0.register(Box::new(family))?)
        }
    }
}

/// A metric's name, its help, and its value for a camera.
type OfCamera = (&'static str, &'static str, fn(&CameraStatus) -> u64);

const OF_CAMERAS: [OfCamera; 6] = [
    ("camera_record_down", "Whether a fault keeps it from being recorded.", |it| {
        it.record_reason.is_some().into()
    }),
    ("camera_up", "Whether the camera plays.", |it| it.is_playing().into()),
    ("camera_decoded_frames_total", "Frames that were decoded.", |it| it.decoded),
    ("camera_frames_total", "Frames that were batched for analysis.", |it| it.frames),
    (
        "camera_dropped_frames_total",
        "Frames that were dropped since the analysis was behind.",
        |it| it.drops,
    ),
    ("camera_unrecorded_frames_total", "Frames that were damaged or met a failing disk.", |it| {
        it.unrecorded
    }),
];

fn render(state: &State) -> Result<String> {
    let (page, status) = (Page(Registry::new()), state.status());
    let cameras = || status.cameras.values();
    for (name, help, value) in OF_CAMERAS {
        page.add(name, help, ["camera"], cameras().map(|it| ([&it.name], value(it))))?;
    }
    let zones =
        cameras().flat_map(|it| it.zones.iter().map(|(zone, count)| ([&it.name, zone], *count)));
    page.add("zone_occupancy", "Objects in the zone.", ["camera", "zone"], zones)?;
    let lines = cameras().flat_map(|camera| {
        camera.lines.iter().flat_map(|(line, it)| {
            [("left", it.left), ("right", it.right)]
                .map(|(side, count)| ([&*camera.name, line, side], count))
        })
    });
    page.add(
        "line_crossings_total",
        "Objects that have crossed the line.",
        ["camera", "line", "direction"],
        lines,
    )?;
    let stages = status
        .groups
        .iter()
        .flat_map(|group| group.stages.iter().map(|it| ([&group.title, &it.0, &it.1], it.2)));
    page.add(
        "stage_items_total",
        "The counters in each element's stats.",
        ["group", "stage", "item"],
        stages,
    )?;

    let (waiting, lost, stored) = state.journal.tally();
    page.add("events_total", "Events that were stored.", ["camera", "type"], stored)?;
    let backlog = state.store.backlog().into_iter().map(|(name, count)| ([name], count as u64));
    page.add(
        "undelivered_events",
        "Stored events that the receiver has yet to get.",
        ["receiver"],
        backlog,
    )?;
    let [used, free] = state.store.usage()?;
    for (name, help, value) in [
        ("unstored_events", "Events that wait for the disk.", waiting as u64),
        ("lost_events_total", "Events that were dropped while the disk failed.", lost),
        ("storage_used_bytes", "What snapshots and clips take.", used),
        ("storage_free_bytes", "What is free on their disk.", free),
        (
            "pictures_total",
            "Pictures that were made, for events and for viewers.",
            state.pictures(),
        ),
        ("reloads_total", "Times that the site was read again.", status.reloads),
        (
            "site_valid",
            "Whether the site file, as it is now, was taken.",
            status.refusal.is_none().into(),
        ),
    ] {
        page.add::<0, &str>(name, help, [], [([], value)])?;
    }
    if let Some(view) = state.cluster.as_ref().map(|it| it.view()) {
        let (plan, pods) = (&view.plan, 1 + view.others.iter().filter(|it| it.is_alive()).count());
        for (name, help, value) in [
            ("pods", "The pods that live, as this one sees it.", pods as u64),
            (
                "capacity_used_percent",
                "All cameras' load, over all pods' capacity.",
                100 * plan.load / plan.capacity.max(1),
            ),
            (
                "unplaced_cameras",
                "Cameras that no pod has room for.",
                plan.cameras_of(None).count() as u64,
            ),
        ] {
            page.add::<0, &str>(name, help, [], [([], value)])?;
        }
    }
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}

pub async fn get(state: Shared) -> Reply<impl IntoResponse> {
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], blocking(move || render(&state)).await?))
}
