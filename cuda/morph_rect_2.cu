// A module for each pixel size, so that the driver compiles only the one in use.
#include "morph_rect.cuh"

MORPH_RECT_KERNELS(2)
