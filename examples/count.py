"""Counts and measures the bright objects in a photo, under uneven light."""

import argparse
import sys

import cudavision


def main(photo: str, largest: int, least_area: int, are_dark: bool) -> None:
    pipeline = cudavision.Pipeline(
        "filesrc name=photo ! decodebin ! videoconvert ! video/x-raw,format=GRAY8"
        " ! cudamorph name=clean ! cudablobs name=blobs ! appsink"
    )
    # What the square fits into is background.
    flatten = f"{'blackhat' if are_dark else 'tophat'} rect {largest}x{largest}"
    pipeline["photo::location"] = photo
    pipeline["clean::steps"] = f"{flatten}; threshold otsu; open ellipse 5x5"
    pipeline["blobs::min-area"] = least_area
    for mask in pipeline:
        for it in mask.regions:
            print(f"{it.area:.0f} pixels in {it.width:g}x{it.height:g} at ({it.x:g}, {it.y:g})")
        print(f"{'More than ' * mask.slots[0].is_truncated}{len(mask.regions)} objects")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--largest", type=int, default=75, help="more than any object's width")
    parser.add_argument("--least-area", type=int, default=100, help="in pixels")
    parser.add_argument("--dark", action="store_true", help="the objects are dark")
    arguments = parser.parse_args()
    try:
        main(arguments.photo, arguments.largest, arguments.least_area, arguments.dark)
    except (cudavision.Error, ValueError) as error:
        sys.exit(str(error))
