//! `cudablobs` against `cv2.connectedComponentsWithStats`.

use gst_video::VideoRegionOfInterestMeta;
use gstcudavision::{Sample, Slot};

use crate::conformance::in_each_memory;
use crate::support::models::lines_of;
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        masks_of_any_size_density_and_grain,
        a_spiral_is_one_and_a_checkerboard_depends,
        areas_filter_and_a_long_list_is_cut,
        the_mask_itself_comes_out,
        regions_map_to_the_source_frame,
    ],
    EachBackend if !cuda::is_stand_in() => [a_dot_in_every_block_of_a_large_frame],
    Gpu if !cuda::is_stand_in() => [#[Repeats] a_thousand_runs_agree],
    WholeGpu if cuda::is_stand_in() => [only_the_list_leaves_the_gpu],
}

fn mask(size: (u32, u32), is_set: impl Fn(u32, u32) -> bool) -> Frame {
    // Any level but 0 counts.
    let level = |at: u32| if is_set(at % size.0, at / size.0) { 1 << (at % 8) } else { 0 };
    Frame::new("GRAY8", size, (0..size.0 * size.1).map(level).collect())
}

fn random(size: (u32, u32), percent: u8, grain: u32) -> Frame {
    let cells = Frame::seeded("GRAY8", size, u64::from(grain) << 8 | u64::from(percent));
    let cell = |x, y| u32::from(cells.bytes[(y / grain * size.0 + x / grain) as usize]);
    mask(size, |x, y| cell(x, y) * 100 < u32::from(percent) * 256)
}

/// Rings two pixels apart, each cut below its top left corner and joined to the next.
fn spiral(size: (u32, u32)) -> Frame {
    mask(size, |x, y| {
        let ring = x.min(y).min(size.0 - 1 - x).min(size.1 - 1 - y);
        (ring % 2 == 0) ^ (y == x + 1 && x == ring)
    })
}

fn slot_of(sample: gst::Sample) -> Slot {
    Sample::new(sample).unwrap().slots().remove(0)
}

/// As the oracle lists them.
fn stats_of(slot: &Slot) -> Vec<f64> {
    let numbers = slot.regions.iter().flat_map(|it| {
        let (x, y) = it.centroid.unwrap();
        [it.x, it.y, it.width, it.height, it.area.unwrap(), x, y]
    });
    numbers.collect()
}

/// Checks the list and the labels, `runs` times.
#[track_caller]
fn checked(backend: Backend, mask: &Frame, settings: &str, runs: usize) -> Slot {
    let chain = format!("cudablobs {settings}");
    let stats: Vec<f64> = bytemuck::pod_collect_to_vec(&expected(mask, &chain, "stats").bytes);
    let (labels, input) = (expected(mask, &chain, "int32"), mask.sample());
    let pipeline = Pipeline::around(backend, &format!("{chain} ! other/tensors,types=int32"));
    pipeline.play().unwrap();
    let slots = (0..runs).map(|_| {
        let output = pipeline.exchange(&input);
        Frame::from_sample(&output).assert_equals(&labels, &format!("{mask} ! {chain}"));
        let slot = slot_of(output);
        assert!(stats_of(&slot) == stats, "{mask} ! {chain}: {:?}", slot.regions.first());
        slot
    });
    slots.reduce(|_, later| later).unwrap()
}

const BOTH: [&str; 2] = ["connectivity=4", "connectivity=8"];

fn masks_of_any_size_density_and_grain(backend: Backend) {
    for settings in BOTH {
        for size in AWKWARD_SIZES {
            checked(backend, &random(size, 55, 1), settings, 1);
        }
        for (percent, grain) in
            [(0, 1), (10, 1), (41, 1), (60, 1), (90, 1), (45, 3), (60, 8), (100, 1)]
        {
            checked(backend, &random((531, 67), percent, grain), settings, 2);
        }
        // Through the corners of tiles, both ways.
        checked(backend, &mask((520, 70), |x, y| (x + 64 - y % 64) % 32 == 0), settings, 1);
        checked(backend, &mask((520, 70), |x, y| (x + y) % 32 == 31), settings, 1);
    }
}

fn a_spiral_is_one_and_a_checkerboard_depends(backend: Backend) {
    for (settings, squares) in BOTH.into_iter().zip([32, 1]) {
        assert_eq!(checked(backend, &spiral((600, 131)), settings, 2).regions.len(), 1);
        let board = mask((8, 8), |x, y| (x + y) % 2 == 0);
        assert_eq!(checked(backend, &board, settings, 1).regions.len(), squares);
    }
}

fn areas_filter_and_a_long_list_is_cut(backend: Backend) {
    let noise = random((300, 70), 35, 1);
    for limits in ["min-area=4", "max-area=2", "min-area=3 max-area=3 connectivity=4"] {
        let whole = checked(backend, &noise, limits, 1);
        for (room, is_cut) in [(whole.regions.len(), false), (whole.regions.len() - 1, true)] {
            let slot = checked(backend, &noise, &format!("{limits} max-blobs={room}"), 1);
            assert_eq!(slot.is_truncated, is_cut);
        }
    }
    let line = lines_of(&convert_sample(
        backend,
        &noise.sample(),
        "cudablobs max-blobs=1 ! cudaregions2json",
    ));
    assert_eq!(line[0]["truncated"], true);
    Pipeline::around(backend, "cudablobs min-area=5 max-area=4")
        .assert_refuses(&noise.sample(), "min-area is 5, more than max-area's 4");
}

fn a_dot_in_every_block_of_a_large_frame(backend: Backend) {
    let dots = mask((1920, 1080), |x, y| x % 2 == 0 && y % 2 == 0);
    let cut = checked(backend, &dots, "", 1);
    assert_eq!((cut.regions.len(), cut.is_truncated), (4096, true));
    let whole = checked(backend, &dots, "max-blobs=518400", 1);
    assert_eq!((whole.regions.len(), whole.is_truncated), (518_400, false));
}

/// Blocks overlap in time only on real hardware.
fn a_thousand_runs_agree(backend: Backend) {
    const SIZE: (u32, u32) = (1100, 300);
    let sweep = [10, 41, 50, 59, 80]
        .into_iter()
        .flat_map(|percent| [1, 4].map(|it| random(SIZE, percent, it)));
    let masks: Vec<_> = sweep.chain([spiral(SIZE), mask(SIZE, |_, _| true)]).collect();
    std::thread::scope(|scope| {
        for mask in &masks {
            scope.spawn(move || {
                BOTH.map(|settings| {
                    checked(backend, mask, &format!("{settings} max-blobs=200"), 1000)
                })
            });
        }
    });
}

fn the_mask_itself_comes_out(backend: Backend) {
    let frame = mask((64, 9), |x, y| (3..7).contains(&x) && (2..4).contains(&y));
    for input in in_each_memory(backend, &frame, 0, 64) {
        let output =
            convert_sample(backend, &input, &format!("cudablobs ! {}", input.caps().unwrap()));
        let [before, after] =
            [&input, &output].map(|it| it.buffer().unwrap().peek_memory(0).as_ptr());
        assert_eq!(before, after);
        let metas = output.buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>();
        assert_eq!(metas.map(|meta| meta.rect()).collect::<Vec<_>>(), [(3, 2, 4, 2)]);
        assert_eq!(stats_of(&slot_of(output)), [3.0, 2.0, 4.0, 2.0, 8.0, 4.5, 2.5]);
        assert!(input.buffer().unwrap().meta::<VideoRegionOfInterestMeta>().is_none());
    }
}

fn regions_map_to_the_source_frame(backend: Backend) {
    let mut square = mask((64, 48), |x, y| (8..24).contains(&x) && (12..20).contains(&y));
    square.bytes.iter_mut().filter(|level| **level > 0).for_each(|level| *level = 200);
    let samples = [Frame::filled("GRAY8", (64, 48), 0).sample(), square.sample()];
    for end in ["", "! other/tensors,types=int32", "! cudarestore"] {
        let chain = format!("cudamotion scale=0.25 ! cudamorph iterations=0 ! cudablobs {end}");
        let slot = slot_of(run(backend, &chain, &samples).unwrap().remove(1));
        assert_eq!(stats_of(&slot), [8.0, 12.0, 16.0, 8.0, 128.0, 15.5, 15.5], "{chain}");
        assert_eq!(slot.source_size, (64, 48));
    }
}

fn only_the_list_leaves_the_gpu(backend: Backend) {
    let input = random((64, 64), 30, 4).cuda_sample(0, 64);
    let pipeline = Pipeline::around(backend, "cudablobs ! cudaregions2json");
    pipeline.play().unwrap();
    pipeline.exchange(&input);
    let counts =
        || ["bytes up", "bytes down", "bytes within", "allocations"].map(cuda::stand_in_count);
    let before = counts();
    assert!(lines_of(&pipeline.exchange(&input))[0]["regions"][3]["area"].is_u64());
    assert_eq!(counts(), before);
}
