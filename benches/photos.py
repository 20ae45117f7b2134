"""Writes 1080p JPEG files of scikit-image's photos, tiled so that they keep their detail.

Usage: photos.py FOLDER
"""

import sys

import cv2
import numpy as np
from skimage import data

for name in ("astronaut", "coffee", "rocket", "chelsea"):
    pixels = np.tile(getattr(data, name)(), (4, 5, 1))[:1080, :1920, ::-1]
    cv2.imwrite(f"{sys.argv[1]}/{name}.jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])
