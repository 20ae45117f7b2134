"""Draws boxes around what moves, and says when motion starts and ends.

Usage: motion.py URI_OR_FILE [DRAWN.mkv]
"""

import signal
import sys
from pathlib import Path

import cudavision

# So that a pause of a few frames does not end it.
QUIET_SECONDS = 0.5
JOB = (
    "cudaurisrc name=camera ! cudamotion scale=0.5"
    ' ! cudamorph steps="open rect 3x3; close rect 9x9" ! cudablobs min-area=150'
)
RECORDING = (
    "tee name=fork ! queue ! appsink async=false  fork. ! cudarestore"
    " ! cudaoverlay show-label=false ! cudayuv2rgb"
    " ! jpegenc ! matroskamux ! filesink name=file"
)


def main(source: str, drawn: str | None = None) -> None:
    pipeline = cudavision.Pipeline(f"{JOB} ! {RECORDING if drawn else 'appsink'}")
    pipeline["camera::uri"] = source if "://" in source else Path(source).resolve().as_uri()
    if drawn:
        pipeline["file::location"] = drawn
    signal.signal(signal.SIGINT, lambda *_: pipeline.send_eos())
    last_seen = None
    for mask in pipeline:
        now = (mask.pts or 0) / 1e9
        if mask.regions:
            if last_seen is None:
                print(f"{now:.2f} s: motion starts", flush=True)
            last_seen = now
        elif last_seen is not None and now - last_seen > QUIET_SECONDS:
            print(f"{last_seen:.2f} s: motion ends", flush=True)
            last_seen = None
    if last_seen is not None:
        print(f"{last_seen:.2f} s: motion ends")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except cudavision.Error as error:
        sys.exit(str(error))
