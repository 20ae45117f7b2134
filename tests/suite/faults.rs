//! Fails each driver call of a short run in turn: for each element of the plugin, and for chains.

use gst::prelude::*;

use crate::conformance::{elements, in_each_memory, subjects};
use crate::leaks::assert_no_leak;
use crate::support::cameras::{members_of, split};
use crate::support::trial::{Listed, Needs, trials_of};
use crate::support::*;

trials! {
    GpuAlone if cuda::is_stand_in() => [from_host_to_host, from_another_stream_to_a_tensor, from_memory_with_no_stream],
}

pub fn trials_of_elements() -> Vec<Listed> {
    let features = gst::Registry::get().features_by_plugin("cudavision");
    let trials = |name: glib::GString| {
        let full_name = format!("faults::{name}");
        let test = move |_| cases_of(&name).iter().for_each(Case::fail_each_call);
        trials_of(&full_name, Needs::GpuAlone, &[], cuda::is_stand_in, test)
    };
    features.iter().map(|feature| feature.name()).flat_map(trials).collect()
}

/// Without one of these the frame cannot be right, so its failure must reach the bus. Others may
/// pass unreported as long as the frames are right: a call that frees something, or one with a
/// fallback, such as allocating a pool to offer upstream.
const ESSENTIAL: [&str; 13] = [
    "cuInit",
    "cuDevicePrimaryCtxRetain",
    "cuModuleLoadDataEx",
    "cuModuleGetFunction",
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuMemAlloc_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpy2DAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuEventCreate",
    "cuStreamWaitEvent",
    "cuMemsetD8Async",
];

/// What an element may do about a failed call, beside stopping with one error.
#[derive(Clone, Copy, PartialEq)]
enum Recourse {
    None,
    /// It serves many cameras, so it may drop a frame with a warning.
    Drop,
    /// It has another decoder, whose frames must be the same.
    FallBack,
}

struct Case {
    /// What lies between an `appsrc` and an `appsink`; with no samples, all before the sink.
    chain: String,
    samples: Vec<gst::Sample>,
    recourse: Recourse,
    /// The functions that are to fail; with none, all.
    among: &'static [&'static str],
    _files: Option<tempfile::TempDir>,
}

/// A frame, a slot or a line of text that came out, after its camera and time.
type Piece = ((i32, u64), Vec<u8>);

fn pieces_of(samples: &[gst::Sample]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for sample in samples {
        let (buffer, caps) = (sample.buffer().unwrap(), sample.caps().unwrap());
        let (kind, time) = (caps.structure(0).unwrap(), buffer.pts().unwrap_or_default());
        if kind.has_field("batch") {
            let tensors = split(sample).into_iter().map(|tensor| tensor.bytes);
            pieces.extend(members_of(buffer).into_iter().zip(tensors));
        } else if kind.name() == "video/x-raw" {
            pieces.push(((0, time.mseconds()), Frame::from_sample(sample).bytes));
        } else {
            pieces.push(((0, time.mseconds()), buffer.map_readable().unwrap().to_vec()));
        }
    }
    pieces.sort_by_key(|piece| piece.0);
    pieces
}

impl Case {
    fn new(chain: &str, samples: &[gst::Sample]) -> Self {
        let timed = |(index, sample): (usize, &gst::Sample)| {
            let (mut buffer, time) = (sample.buffer_owned().unwrap(), gst::ClockTime::MSECOND * 40);
            buffer.make_mut().set_pts(time * index as u64);
            buffer.make_mut().set_duration(time);
            gst::Sample::builder().buffer(&buffer).caps(&sample.caps_owned().unwrap()).build()
        };
        let samples = samples.iter().enumerate().map(timed).collect();
        Self { chain: chain.into(), samples, recourse: Recourse::None, among: &[], _files: None }
    }

    /// The samples that came out, and whether we warned.
    fn run(&self) -> Result<(Vec<gst::Sample>, bool), Failure> {
        let (pipeline, outputs);
        if self.samples.is_empty() {
            pipeline = Pipeline::new(Backend::Cuda, &format!("{} ! {}", self.chain, cameras::SINK));
            outputs = pipeline.play().and_then(|()| pipeline.drain())?;
        } else {
            pipeline = Pipeline::around(Backend::Cuda, &self.chain);
            for element in
                pipeline.ours().iter().filter(|it| it.type_().name().ends_with("AppInfer"))
            {
                element.connect("infer", false, |values| Some(values[1].clone()));
            }
            outputs = pipeline.run(&self.samples)?;
        }
        Ok((outputs, !pipeline.warnings().is_empty()))
    }

    /// A run that a fault does not stop must give what one with no fault does.
    fn fail_each_call(&self) {
        let wanted = pieces_of(&self.run().expect(&self.chain).0);
        assert!(wanted.len() >= self.samples.len().max(1), "{} loses frames", self.chain);
        let mut faults = Vec::new();
        let mut attempt = |calls| {
            let (result, failed) = cuda::with_fault_among(self.among, calls, || self.run());
            let is_essential = failed.as_deref().is_some_and(|name| ESSENTIAL.contains(&name));
            let fault = match result.map(|(samples, warned)| (pieces_of(&samples), warned)) {
                Err(failure) if failed.is_some() && failure.ours.len() == 1 => None,
                Err(failure) => Some(format!("{failure:?}")),
                Ok((made, _)) if made == wanted => {
                    (is_essential && self.recourse != Recourse::FallBack).then(|| "no error".into())
                }
                // A mosaic's cell is black where its frame was dropped.
                Ok((made, warned))
                    if !made.iter().all(|piece| {
                        wanted.contains(piece) || (warned && piece.1.iter().all(|&it| it == 0))
                    }) =>
                {
                    Some("wrong output".into())
                }
                Ok((_, true)) if failed.is_some() && self.recourse == Recourse::Drop => None,
                Ok((made, _)) => Some(format!("only {} of {} frames", made.len(), wanted.len())),
            };
            faults.extend(fault.map(|fault| format!("call {calls}, {failed:?}: {fault}")));
            failed
        };
        // What it falls back on makes its class once in a process, which would look like a leak.
        let rehearsals = if self.recourse == Recourse::FallBack { u64::MAX } else { 1 };
        (0..rehearsals).map_while(&mut attempt).for_each(drop);
        let what = |failed: &Option<String>| format!("{}, {failed:?},", self.chain);
        let failed = (0..).map_while(|calls| assert_no_leak(what, || attempt(calls))).count();
        assert!(faults.is_empty(), "{}:\n{}", self.chain, faults.join("\n"));
        assert!(failed > 0, "{} makes no call among {:?}", self.chain, self.among);
    }
}

fn frames() -> [Frame; 2] {
    [1, 2].map(|seed| Frame::seeded("NV12", (34, 10), seed))
}

/// Both frames in system memory, and then both in CUDA memory.
fn from_each_memory(frames: &[Frame; 2]) -> Vec<gst::Sample> {
    let [first, second] = frames.each_ref().map(|it| in_each_memory(Backend::Cuda, it, 3, 1));
    first.into_iter().zip(second).flat_map(<[_; 2]>::from).collect()
}

/// The element with each value of its `method`, if it has one.
fn with_each_method(name: &str) -> Vec<String> {
    let element = elements().into_iter().find(|it| it.factory().unwrap().name() == name).unwrap();
    let Some(method) = element.find_property("method") else { return vec![name.into()] };
    let methods = method.downcast_ref::<glib::ParamSpecEnum>().unwrap().enum_class();
    methods.values().iter().map(|method| format!("{name} method={}", method.nick())).collect()
}

fn cases_of(name: &str) -> Vec<Case> {
    let samples = from_each_memory(&frames());
    let of_two_cameras = |element: &str, samples| {
        let cameras = "tee name=t ! queue ! mux.sink_0 t. ! queue ! mux.sink_1";
        Case::new(&format!("{cameras} {element} name=mux"), samples)
    };
    let case = match name {
        "cudabatch" => Case {
            recourse: Recourse::Drop,
            ..of_two_cameras("cudabatch width=16 height=8", &samples)
        },
        "cudafuse" => {
            // The stand-in takes long over some methods, which add only memory and kernels.
            let case = |element: String| Case {
                among: &ESSENTIAL,
                ..of_two_cameras(&element, &samples[..1])
            };
            let methods = with_each_method(name).into_iter().map(case);
            return methods.chain([of_two_cameras(name, &samples[1..3])]).collect();
        }
        "cudagate" => Case::new("cudagate hold=0 ! cudaregions2json", &batches("width=16")),
        "cudarestore" => {
            let chain = "cudaletterbox width=16 height=8 ! cudarestore ! video/x-raw";
            Case { recourse: Recourse::Drop, ..Case::new(chain, &samples) }
        }
        "cudablobs" => {
            let masks = from_each_memory(&[5, 7].map(|it| Frame::specks("GRAY8", (34, 10), it)));
            let ends = ["cudaregions2json", "other/tensors,types=int32"];
            let cases = ends.map(|end| Case::new(&format!("{name} ! {end}"), &masks));
            let chain = "cudamotion scene-change=1 ! cudamorph ! cudablobs ! cudaregions2json";
            let grey = batches("width=20 ! other/tensors,types=uint8,channels=1");
            return cases.into_iter().chain([Case::new(chain, &grey)]).collect();
        }
        "cudaregions2json" => {
            Case::new(&format!("cudamorph ! {CUDA_VIDEO} ! {name}"), &samples[..2])
        }
        "cudarecord" => {
            // With no video it writes nothing.
            let branch = "t. ! record.events cudarecord name=record folder=unused";
            Case::new(&format!("cudamorph ! {CUDA_VIDEO} ! tee name=t {branch} t."), &samples[..2])
        }
        "cudatrack" | "cudarules" | "cudajson2regions" => {
            let replay = "cudaregions2json ! cudajson2regions ! cudatrack ! cudaregions2json";
            let rest = if name == "cudajson2regions" { replay } else { name };
            Case::new(&format!("cudamorph ! {CUDA_VIDEO} ! {rest}"), &samples[..2])
        }
        "cudaboxes" => {
            let model = models::Model::new(
                serde_json::json!({"kind": "segmenter", "source": [64, 48], "count": 2, "type": "float32"}),
            );
            let outputs = run(
                Backend::Cpu,
                &format!("cudaletterbox width=128 height=96 fit=stretch ! {}", model.element()),
                &samples[..1],
            )
            .unwrap();
            return vec![
                detecting(name, &samples),
                Case::new("cudaboxes decoder=yolov8 ! cudaregions2json", &outputs),
            ];
        }
        "cudainfer" | "cudaoverlay" => detecting(name, &samples),
        "cudamosaic" => Case {
            recourse: Recourse::Drop,
            ..Case::new(
                "cudamosaic width=32 height=16 ! video/x-raw,format=RGB,framerate=25/1",
                &samples[..2],
            )
        },
        "cudacrop" | "cudaclassify" | "cudaredact" => of_regions(name, &samples),
        "cudaappinfer" => {
            Case::new("cudaletterbox width=8 ! cudaappinfer ! cudaregions2json", &samples[..2])
        }
        "cudajpegdec" | "cudaurisrc" => decoding(name),
        _ => {
            let subject = subjects().into_iter().find(|subject| subject.name == name);
            let subject = subject.expect("an element that is no plain filter needs a case here");
            let samples = from_each_memory(&[1, 2].map(|seed| subject.input((34, 10), seed)));
            let case = |element| Case::new(&format!("{element} ! video/x-raw"), &samples);
            return with_each_method(name).into_iter().map(case).collect();
        }
    };
    vec![case]
}

/// In the second batch the first camera stands still, so a gate moves the other's slot.
fn batches(form: &str) -> Vec<gst::Sample> {
    let rig =
        cameras::Rig::new(Backend::Cpu, &[0, 1], false, &format!("{form} ! {}", cameras::SINK));
    let batch = |level: u8| {
        for (camera, level) in rig.cameras.iter().zip([0, level]) {
            camera.push(&Frame::filled("RGB", (16, 16), level).sample(), 0).unwrap();
        }
        rig.pull()
    };
    [0, 200].map(batch).into()
}

/// What comes before the element in a detection is made beforehand, as far as it can be.
fn detecting(name: &str, frames: &[gst::Sample]) -> Case {
    let model =
        models::Model::new(serde_json::json!({"kind": "end2end", "size": [32, 32], "hits": 4}));
    let infer = format!("cudaletterbox ! {}", model.element());
    let made_by = |chain: &str| run(Backend::Cpu, chain, &frames[..2]).unwrap();
    let case = match name {
        "cudainfer" => Case::new(&format!("{infer} ! cudaboxes ! cudaregions2json"), &frames[..2]),
        "cudaboxes" => Case::new("cudaboxes ! cudaregions2json", &made_by(&infer)),
        _ => {
            let restored = made_by(&format!("{infer} ! cudaboxes ! cudarestore"));
            let case = Case::new(&format!("{name} ! {CUDA_VIDEO}"), &restored);
            assert!(pieces_of(&case.run().unwrap().0) != pieces_of(&case.samples));
            case
        }
    };
    Case { _files: Some(model.folder), ..case }
}

fn of_regions(name: &str, frames: &[gst::Sample]) -> Case {
    let marked =
        |frame: &gst::Sample| models::with_regions(frame.clone(), 0, &[("", (3, 1, 20, 7), "")]);
    let (frames, model) =
        (Vec::from_iter(frames[1..3].iter().map(marked)), models::colour_classifier(1.0));
    let case = match name {
        "cudaredact" => Case::new(&format!("{name} ! {CUDA_VIDEO}"), &frames),
        "cudacrop" => {
            Case { recourse: Recourse::Drop, ..Case::new("cudacrop width=8 batch-size=1", &frames) }
        }
        _ => {
            let answers =
                run(Backend::Cpu, &format!("cudacrop ! {}", model.element()), &frames).unwrap();
            Case::new("cudaclassify ! cudaregions2json", &answers)
        }
    };
    Case { _files: Some(model.folder), ..case }
}

fn decoding(name: &str) -> Case {
    let jpegs = ["sampling=420 seed=1", "sampling=420 seed=2"]
        .map(|options| crate::jpeg::sample(&crate::jpeg::encoded((33, 17), options)));
    if name == "cudajpegdec" {
        return Case { recourse: Recourse::FallBack, ..Case::new(name, &jpegs) };
    }
    // These round differently, so the source is to fall back on our own decoder.
    let others = ["jpegdec", "avdec_mjpeg"].into_iter().filter_map(gst::ElementFactory::find);
    others.for_each(|factory| factory.set_rank(gst::Rank::NONE));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("turned.mov");
    let video = "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=32,height=16 ! jpegenc";
    write_file(&format!("{video} ! taginject tags=image-orientation=rotate-90 ! qtmux"), &path);
    let case = Case::new(&format!("{name} uri={}", servers::file_uri(&path)), &[]);
    Case { recourse: Recourse::FallBack, _files: Some(folder), ..case }
}

/// `samples` hold `frames()`. Asserts that the run makes the calls `among_them`.
fn fail_each_call(samples: &[gst::Sample], chain: &str, output: &str, among_them: &'static [&str]) {
    let mut case = Case::new(&format!("{chain} ! {}", output_caps(output)), samples);
    for (made, input) in case.run().unwrap().0.iter().zip(frames()) {
        Frame::from_sample(made).assert_equals(&expected(&input, chain, output), chain);
    }
    case.fail_each_call();
    // Another thread's call has no fixed place among all, so counting through those may miss it.
    for name in among_them {
        case.among = std::slice::from_ref(name);
        case.fail_each_call();
    }
}

fn from_host_to_host(_: Backend) {
    // The top hat takes two launches.
    let chain =
        "cudayuv2rgb ! cudamorph kernel-size=15 operation=tophat ! cudaletterbox width=16 height=8";
    fail_each_call(&frames().map(|frame| frame.sample()), chain, "BGR", &ESSENTIAL[..9]);
}

fn from_another_stream_to_a_tensor(_: Backend) {
    let samples = frames().map(|frame| frame.cuda_sample(3, 1));
    let calls: &'static [&str] = if has_streams() {
        &["cuMemcpy2DAsync_v2", "cuStreamWaitEvent"]
    } else {
        &["cuMemcpy2DAsync_v2"]
    };
    fail_each_call(&samples, "cudamorph ! cudaletterbox width=7 height=5", "float16", calls);
}

fn from_memory_with_no_stream(backend: Backend) {
    let producer = Pipeline::around(backend, &format!("cudaupload ! {CUDA_VIDEO}"));
    let samples = producer.run(&frames().map(|frame| frame.sample())).unwrap();
    producer.set_state(gst::State::Null).unwrap();
    fail_each_call(&samples, "cudaletterbox width=16 height=8", "uint8", &["cuEventSynchronize"]);
}
