// A module for each pixel size, so that the driver compiles only the one in use.
#include "morph_stairs.cuh"

MORPH_STAIRS_KERNEL(2)
