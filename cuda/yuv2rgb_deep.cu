// 10-bit input.
#include "yuv2rgb.cuh"

YUV2RGB_KERNELS(P010_10LE)
YUV2RGB_KERNELS(I420_10LE)
