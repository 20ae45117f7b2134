"""Makes small files as phones, cameras and recorders save them, and what each must give.

Usage: saved_files.py FOLDER

Beside FILE, FILE.json has the frames' size and times, and FILE.raw their pixels. Those come from
ffmpeg, from OpenCV, or from a formula.
"""

import json
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

# NVDEC takes no smaller H.265.
WIDTH, HEIGHT = 192, 160
H264 = "-c:v libx264 -crf 10 -pix_fmt yuv420p -bf 0 -profile:v baseline"
B_FRAMES = "-c:v libx264 -crf 10 -pix_fmt yuv420p -bf 2"
H265 = "-c:v libx265 -crf 10 -x265-params log-level=none:bframes=0"
MJPEG = "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p"


def run(command):
    return subprocess.check_output(command.split(), cwd=FOLDER)


def ffmpeg(arguments):
    return run(f"ffmpeg -nostdin -v error -y {arguments}")


def clip(name, options, seconds=0.4, picture=f"testsrc2=size={WIDTH}x{HEIGHT}:rate=25"):
    ffmpeg(f"-f lavfi -i {picture} {options} -t {seconds} {name}")
    return name


def expect(name, frames, times, **more):
    """`frames` are RGB, unless `more` names a format and a size."""
    case = {"format": "RGB", "mean_error": 2.5, "needs": None, "via": None, "times": times} | more
    if "width" not in case:
        case |= {"height": frames[0].shape[0], "width": frames[0].shape[1]}
    (FOLDER / f"{name}.json").write_text(json.dumps(case))
    (FOLDER / f"{name}.raw").write_bytes(b"".join(frame.tobytes() for frame in frames))


def as_ffmpeg(name, filters="null", **more):
    shown = "format=start_time:frame=best_effort_timestamp_time"
    facts = json.loads(
        run(f"ffprobe -v fatal -select_streams v -show_entries {shown} -of json {name}")
    )
    start = float(facts["format"]["start_time"])
    times = [
        round(1000 * (float(it["best_effort_timestamp_time"]) - start)) for it in facts["frames"]
    ]
    ffmpeg(f"-v fatal -i {name} -vf {filters} -fps_mode passthrough -pix_fmt bgr24 frame-%03d.bmp")
    paths = sorted(FOLDER.glob("frame-*.bmp"))
    assert len(paths) == len(times) > 0, name
    expect(name, [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths], times, **more)
    for path in paths:
        path.unlink()


def rotated(name, quarters):
    """Puts a rotation in the track header's matrix."""
    cosine, sine = [(1, 0), (0, 1), (-1, 0), (0, -1)][quarters]
    data = bytearray((FOLDER / name).read_bytes())
    matrix = [cosine << 16, sine << 16, 0, -sine << 16, cosine << 16, 0, 0, 0, 1 << 30]
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *matrix)
    (FOLDER / name).write_bytes(data)
    return name


def phones():
    for quarters in (1, 2, 3):
        as_ffmpeg(rotated(clip(f"turned-{quarters}.mp4", H264), quarters), needs="h264")
    as_ffmpeg(rotated(clip("turned-h265.mp4", H265), 1), needs="h265")
    as_ffmpeg(rotated(clip("turned-jpeg.mov", MJPEG), 1))
    as_ffmpeg(rotated(clip("turned-422.mov", f"{MJPEG} -pix_fmt yuvj422p"), 3))
    as_ffmpeg(rotated(clip("turned-nv12.mp4", H264), 1), needs="h264", via="NV12")
    tags = "-color_range pc -colorspace bt709 -color_primaries bt709 -color_trc bt709"
    for name, options, codec in ("full-range.mp4", H264, "h264"), ("full-range.mov", H265, "h265"):
        as_ffmpeg(clip(name, f"{options} -vf scale=out_range=pc {tags}"), needs=codec)


def times():
    as_ffmpeg(clip("b-frames.mp4", B_FRAMES), needs="b-frames")
    as_ffmpeg(clip("b-frames.mkv", B_FRAMES), needs="b-frames")
    for name in ("offset.ts", "offset.mkv", "offset.flv"):
        as_ffmpeg(clip(name, f"{H264} -output_ts_offset 3600"), needs="h264")
    # The sound starts a moment before the segment that tsdemux gives.
    early_sound = "-f lavfi -i sine -c:a mp2 -af asetpts=PTS+470"
    as_ffmpeg(clip("early-sound.ts", f"{early_sound} {H264}"), needs="h264")
    sound = "-f lavfi -i sine -c:a pcm_s16le"
    as_ffmpeg(clip("late-video.mkv", f"{sound} {MJPEG} -vf setpts=PTS+5", 0.6))
    for name, key_frames, start in ("trimmed", 25, 0.6), ("tail", 250, 1.2), ("late", 20, 1.4):
        ffmpeg(
            f"-ss {start} -i {clip('whole.mp4', f'{H264} -g {key_frames}', 2)} -c copy {name}.mp4"
        )
        as_ffmpeg(f"{name}.mp4", needs="h264")
    ffmpeg("-i whole.mp4 -ss 1 -c copy -copyinkf no-key-frame.mkv")
    as_ffmpeg("no-key-frame.mkv", needs="h264")
    ffmpeg("-i whole.mp4 -ss 1.7 -c copy -copyinkf only-predicted.mkv")


def access_units(options, extension):
    name = clip(f"units.{extension}", f"{options} -bsf:v {extension}_metadata=aud=insert")
    delimiter = b"\0\0\0\1" + {"h264": b"\x09", "hevc": b"\x46"}[extension]
    return [delimiter + unit for unit in (FOLDER / name).read_bytes().split(delimiter)[1:]]


def bits(*fields):
    text = "".join(f"{value % 2**width:0{width}b}" for value, width in fields)
    return int(text, 2).to_bytes(len(text) // 8)


def recorders():
    def packet(stream, body):
        return b"\0\0\1" + struct.pack(">BH", stream, len(body)) + body

    file = b"IMKH" + bytes(36)
    for index, unit in enumerate(access_units(H264, "h264")):
        time = 4_000_000 + 3600 * index
        clock = [(time >> 30, 3), (1, 1), (time >> 15, 15), (1, 1), (time, 15), (1, 1)]
        file += b"\0\0\1\xba" + bits((1, 2), *clock, (1, 10), (20_000, 22), (3, 2), (0xF8, 8))
        if index == 0:
            file += packet(0xBC, struct.pack(">HHHBBHI", 0xE0FF, 0, 4, 0x1B, 0xE0, 0, 0))
        file += packet(0xE0, b"\x80\x80\5" + bits((2, 4), *clock) + unit)
    (FOLDER / "hikvision.mp4").write_bytes(file)
    as_ffmpeg("hikvision.mp4", needs="h264")

    for name, number, units in (
        ("h264", 8, access_units(H264, "h264")),
        ("h265", 12, access_units(H265, "hevc")),
    ):
        file, date = b"", int.from_bytes(bits((25, 6), (3, 4), (9, 5), (7, 5), (0, 12)))
        for index, unit in enumerate(units):
            extras = bytes([0x80, 0, WIDTH // 8, HEIGHT // 8, 0x81, 0, number, 25])
            length, kind = 32 + len(extras) + len(unit), 0xFC if index else 0xFD
            file += struct.pack("<4sIIIIHBx", b"DHAV", kind, index, length, date, 40 * index, 8)
            file += extras + unit + struct.pack("<4sI", b"dhav", length)
        (FOLDER / f"dahua-{name}.dav").write_bytes(file)
        as_ffmpeg(f"dahua-{name}.dav", needs=name)


def pictures():
    noise = np.random.default_rng(0).integers(0, 65536, (33, 51, 3), np.uint16)
    for name, picture in {
        "deep.png": noise,
        "deep.tiff": noise // 256 * 257,
        "plain.tiff": noise.astype(np.uint8),
        "plain.bmp": noise.astype(np.uint8),
        "grey.bmp": noise[..., 0].astype(np.uint8),
    }.items():
        cv2.imwrite(str(FOLDER / name), picture)
        expect(name, [cv2.imread(str(FOLDER / name), cv2.IMREAD_COLOR_RGB)], [0], mean_error=0)
    as_ffmpeg(clip("moving.gif", ""), mean_error=0)


def without_combing(plane, previous, first_field):
    """The formula in docs/sources.md."""

    def neighbours(rows):
        padded = np.pad(rows.astype(int), ((1, 1), (0, 0)), "reflect")
        return padded[:-2], padded[1:-1], padded[2:]

    above, own, below = neighbours(plane)
    made = (above + below + 1) // 2
    if previous is not None:
        old_above, old, old_below = neighbours(previous)
        around = abs(above - old_above) + abs(below - old_below)
        motion, still = (np.maximum(abs(own - old), around) + 1) // 2, (own + old) // 2
        made = np.clip(made, still - motion, still + motion)
    made[first_field::2] = plane[first_field::2]
    return made.astype(np.uint8)


def interlaced():
    stripe = f"nullsrc={WIDTH}x{HEIGHT}:r=50,geq=16+219*between(X-8*N\\,0\\,23):128:128"
    for name, scan, via in (
        ("top.ts", "tff", None),
        ("bottom.mp4", "bff", None),
        ("deep.ts", "tff", "I420_10LE"),
    ):
        options = f"-vf interlace={scan}:lowpass=off {B_FRAMES} -flags +ildct+ilme"
        name = clip(f"interlaced-{name}", options, picture=stripe)
        as_ffmpeg(name, "yadif", needs="b-frames", via=via, mean_error=1)

    width, height, random = 536, 36, np.random.default_rng(0)
    sizes = [(height, width), *[(height // 2, width // 2)] * 2]
    frames = [[random.integers(0, 256, size, np.uint8) for size in sizes]]
    for most in (1, 8, 256):
        frames.append([it ^ random.integers(0, most, it.shape, np.uint8) for it in frames[-1]])
    (FOLDER / "noise.yuv").write_bytes(b"".join(it.tobytes() for frame in frames for it in frame))
    for field, order in enumerate(("tb", "bt")):
        name = f"interlaced-noise-{order}.mkv"
        ffmpeg(f"-s {width}x{height} -i noise.yuv -c:v rawvideo -field_order {order} {name}")
        made = [
            without_combing(plane, frames[index - 1][number] if index else None, field)
            for index, frame in enumerate(frames)
            for number, plane in enumerate(frame)
        ]
        size = {"width": width, "height": height}
        expect(name, made, [0, 40, 80, 120], format="I420", mean_error=0, **size)


def streams():
    """For the tests' servers to send."""
    clip("camera.flv", f"-f lavfi -i sine -c:a aac {H264} -g 10", 2)
    ffmpeg(f"-i {clip('whole.mp4', f'{H264} -g 75', 5)} -ss 0.2 -c copy -copyinkf joined.ts")


def groups():
    """Four seconds with a key frame each second, for `max-rate` and `key-frames-only`."""
    steady = "keyint=25:min-keyint=25:scenecut=0"
    for name, options in {
        "groups.mp4": f"{H264} -x264-params {steady}",
        "groups.ts": f"{H264} -x264-params {steady}",
        "groups-b.mp4": f"{B_FRAMES} -x264-params {steady}:b-adapt=0",
        "groups-open.mp4": f"{B_FRAMES} -x264-params {steady}:b-adapt=0:open-gop=1",
        "groups-h265.mp4": H265.replace("bframes=0", f"bframes=3:open-gop=0:{steady}"),
        "groups.avi": MJPEG,
    }.items():
        ffmpeg(f"-i {clip(name, options, 4)} -f rawvideo -pix_fmt rgb24 {name}.rgb")


FOLDER = Path(sys.argv[1])
FOLDER.mkdir(parents=True)
for make in phones, times, recorders, pictures, interlaced, streams, groups:
    make()
