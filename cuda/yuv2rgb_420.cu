// 4:2:0 input.
#include "yuv2rgb.cuh"

YUV2RGB_KERNELS(NV12)
YUV2RGB_KERNELS(I420)
