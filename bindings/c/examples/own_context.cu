// Runs a pipeline in the program's own CUDA context, and the program's own kernel on each tensor.
//
//   nvcc own_context.cu -o own_context -lcuda $(pkg-config --cflags-only-I --libs cudavision)
//   ./own_context ["SOURCE ! ELEMENTS"]
#include <cuda.h>
#include <cudavision.h>
#include <stdio.h>

__global__ void add_up(const float *values, size_t count, float *total) {
  float sum = 0;
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    sum += values[at];
  atomicAdd(total, sum);
}

static void require(bool holds, const char *what, GError *const *error = nullptr) {
  if (holds) return;
  fprintf(stderr, "%s failed%s%s\n", what, error ? ": " : "", error ? (*error)->message : "");
  exit(1);
}

static void print_brightness(GstSample *pulled, cudaStream_t stream, float *total) {
  GError *error = nullptr;
  CudaVisionSample *sample = cudavision_sample_new(pulled, &error);
  require(sample, "Reading the sample", &error);
  const CudaVisionTensor *tensor = cudavision_sample_get_tensor(sample, 0);
  const size_t count = tensor->strides[0] / sizeof(float);
  const GstClockTime pts = cudavision_sample_get_slot(sample, 0)->pts;
  const void *values = cudavision_sample_get_device_data(sample, 0, stream, &error);
  require(values, "Getting the tensor", &error);

  cudaMemsetAsync(total, 0, sizeof(float), stream);
  add_up<<<64, 256, 0, stream>>>(static_cast<const float *>(values), count, total);
  // The pipeline will not write there again before the kernel has run.
  cudavision_sample_free(sample);

  float sum;
  cudaMemcpyAsync(&sum, total, sizeof sum, cudaMemcpyDeviceToHost, stream);
  require(cudaStreamSynchronize(stream) == cudaSuccess, "The kernel");
  printf("%" GST_TIME_FORMAT " brightness %.4f\n", GST_TIME_ARGS(pts), sum / count);
}

static void run(const char *source, CUcontext context, cudaStream_t stream, float *total) {
  GError *error = nullptr;
  require(cudavision_register(&error), "Registering", &error);
  g_autofree char *description = g_strconcat(
      source, " ! cudaletterbox ! other/tensors,types=float32 ! appsink name=sink sync=false max-buffers=2",
      nullptr);
  g_autoptr(GstElement) pipeline =
      gst_parse_launch_full(description, nullptr, GST_PARSE_FLAG_FATAL_ERRORS, &error);
  require(pipeline, "Parsing", &error);
  g_autoptr(GstContext) offer = cudavision_context_new(context, 0, &error);
  require(offer, "Sharing the context", &error);
  gst_element_set_context(pipeline, offer);

  g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
  g_autoptr(GstBus) bus = gst_element_get_bus(pipeline);
  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  for (bool has_ended = false; !has_ended;) {
    g_autoptr(GstSample) pulled = nullptr;
    g_signal_emit_by_name(sink, "try-pull-sample", 100 * GST_MSECOND, &pulled);
    if (pulled) print_brightness(pulled, stream, total);
    g_autoptr(GstMessage) end =
        gst_bus_pop_filtered(bus, GstMessageType(GST_MESSAGE_EOS | GST_MESSAGE_ERROR));
    if (end && end->type == GST_MESSAGE_ERROR) gst_message_parse_error(end, &error, nullptr);
    has_ended = end;
  }
  gst_element_set_state(pipeline, GST_STATE_NULL);
  require(!error, "The pipeline", &error);
}

int main(int argc, char **argv) {
  CUdevice device;
  CUcontext context;
  require(cuInit(0) == CUDA_SUCCESS && cuDeviceGet(&device, 0) == CUDA_SUCCESS, "Finding a GPU");
#if CUDA_VERSION >= 13000
  require(cuCtxCreate(&context, nullptr, 0, device) == CUDA_SUCCESS, "Making a context");
#else
  require(cuCtxCreate(&context, 0, device) == CUDA_SUCCESS, "Making a context");
#endif
  cudaStream_t stream;
  float *total;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess &&
              cudaMalloc(&total, sizeof(float)) == cudaSuccess,
          "Allocating");

  run(argc > 1 ? argv[1] : "videotestsrc num-buffers=10 pattern=ball", context, stream, total);
  cuCtxDestroy(context);
}
