/* The C interface, on whichever backend the machine has. It is compiled as C and as C++. */
#include <cudavision.h>
#include <glib/gstdio.h>
#include <glib/gstdio.h>

static CudaVisionSample *first_sample(const char *description) {
  g_autoptr(GstElement) pipeline = gst_parse_launch(description, NULL);
  g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
  g_autoptr(GstSample) pulled = NULL;
  g_assert_true(cudavision_prefer_cuda(sink, NULL));
  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  g_signal_emit_by_name(sink, "try-pull-sample", 60 * GST_SECOND, &pulled);
  gst_element_set_state(pipeline, GST_STATE_NULL);
  return cudavision_sample_new(pulled, NULL);
}

static void assert_box(CudaVisionBox box, double left, double top, double right, double bottom) {
  g_assert_cmpfloat_with_epsilon(box.left, left, 0.01);
  g_assert_cmpfloat_with_epsilon(box.top, top, 0.01);
  g_assert_cmpfloat_with_epsilon(box.right, right, 0.01);
  g_assert_cmpfloat_with_epsilon(box.bottom, bottom, 0.01);
}

static void a_tensor_has_its_layout_and_geometry(void) {
  g_autoptr(CudaVisionSample) sample = first_sample(
      "cudabatch name=b ! appsink name=sink  videotestsrc pattern=white timestamp-offset=5000"
      " ! video/x-raw,format=RGB,width=1920,height=1080 ! b.sink_7");
  const CudaVisionTensor *tensor = cudavision_sample_get_tensor(sample, 0);
  const gsize shape[] = {1, 3, 640, 640}, strides[] = {4915200, 1638400, 2560, 4};
  g_assert_cmpint(tensor->type, ==, CUDAVISION_FLOAT32);
  g_assert_cmpmem(tensor->shape, tensor->n_axes * sizeof(gsize), shape, sizeof shape);
  g_assert_cmpmem(tensor->strides, tensor->n_axes * sizeof(gsize), strides, sizeof strides);
  g_assert_null(cudavision_sample_get_tensor(sample, 1));

  const float *values = (const float *)cudavision_sample_get_host_data(sample, 0, NULL);
  g_assert_cmpfloat(values[139 * 640], ==, 114 / 255.0f);
  g_assert_cmpfloat(values[140 * 640], ==, 1);
  const gboolean has_pointer = cudavision_sample_get_device_data(sample, 0, NULL, NULL) != NULL;
  g_autoptr(GstContext) context = cudavision_context_new(NULL, 0, NULL);
  g_assert_cmpint(has_pointer, ==, context != NULL);
  g_assert_cmpint(cudavision_sample_get_device(sample), ==, has_pointer ? 0 : -1);

  const CudaVisionSlot *slot = cudavision_sample_get_slot(sample, 0);
  const guint content[] = {0, 140, 640, 360};
  const CudaVisionBox into_the_padding = {308.406, 376.330, 463.912, 500.436};
  g_assert_cmpuint(slot->source, ==, 7);
  g_assert_cmpuint(slot->pts, ==, 5000);
  g_assert_true(*slot->camera == 0 && slot->time == GST_CLOCK_TIME_NONE);
  g_assert_true(slot->source_width == 1920 && slot->source_height == 1080);
  g_assert_cmpmem(slot->content, sizeof content, content, sizeof content);
  g_assert_true(slot->to_output[5] == 140 && slot->to_source[0] == 3);
  assert_box(cudavision_slot_to_source(slot, into_the_padding), 925.22, 708.99, 1391.74, 1080);
  g_assert_null(cudavision_sample_get_slot(sample, 1));
  g_assert_null(cudavision_sample_get_region(sample, 0, 0));
}

static void a_frame_has_its_planes_and_regions(void) {
  g_autoptr(CudaVisionSample) sample =
      first_sample("videotestsrc ! video/x-raw,format=P010_10LE,width=34,height=18 ! appsink name=sink");
  const CudaVisionTensor *chroma = cudavision_sample_get_tensor(sample, 1);
  const gsize shape[] = {9, 17, 2};
  g_assert_cmpint(chroma->type, ==, CUDAVISION_UINT16);
  g_assert_cmpmem(chroma->shape, chroma->n_axes * sizeof(gsize), shape, sizeof shape);
  g_assert_cmpuint(cudavision_sample_get_slot(sample, 0)->source_width, ==, 34);
}

static void a_region_has_its_angle_and_key_points(void) {
  GstBuffer *buffer = gst_buffer_new_allocate(NULL, 64 * 64, NULL);
  g_autoptr(GstStructure) fields = gst_structure_new_from_string(
      "origin, slots=<[slot, source=0, source-width=64, source-height=64, content=<0,0,64,64>,"
      " to-output=<1.0,0.0,0.0,0.0,1.0,0.0>, to-source=<1.0,0.0,0.0,0.0,1.0,0.0>, regions=<[region,"
      " x=1.0, y=2.0, width=3.0, height=4.0, angle=-30.0, keypoints=<<5.0,6.0,0.5>,<7.0,8.0,1.0>>]>]>");
  GstStructure *meta = gst_custom_meta_get_structure(gst_buffer_add_custom_meta(buffer, "CudaVisionOriginMeta"));
  gst_structure_set_value(meta, "slots", gst_structure_get_value(fields, "slots"));
  g_autoptr(GstCaps) caps = gst_caps_new_empty_simple("application/octet-stream");
  g_autoptr(GstSample) given = gst_sample_new(buffer, caps, NULL, NULL);
  gst_buffer_unref(buffer);

  g_autoptr(CudaVisionSample) sample = cudavision_sample_new(given, NULL);
  const CudaVisionRegion *region = cudavision_sample_get_region(sample, 0, 0);
  g_assert_true(region->angle == -30 && region->n_keypoints == 2);
  g_assert_true(region->keypoints[0].confidence == 0.5 && region->keypoints[1].y == 8);
}

static void a_live_frame_has_its_camera_and_time(void) {
  g_autofree char *path = NULL;
  g_close(g_file_open_tmp("XXXXXX.jpg", &path, NULL), NULL);
  g_autoptr(CudaVisionSample) photo = first_sample("videotestsrc ! jpegenc ! appsink name=sink");
  g_file_set_contents(path, (const char *)cudavision_sample_get_host_data(photo, 0, NULL),
                      (gssize)cudavision_sample_get_tensor(photo, 0)->shape[0], NULL);
  g_autofree char *description =
      g_strdup_printf("cudaurisrc uri=\"%s\" live=true camera=gate ! appsink name=sink", path);
  const gint64 before = g_get_real_time();
  g_autoptr(CudaVisionSample) sample = first_sample(description);
  g_remove(path);
  const CudaVisionSlot *slot = cudavision_sample_get_slot(sample, 0);
  g_assert_cmpstr(slot->camera, ==, "gate");
  g_assert_cmpint(slot->time / GST_USECOND, >=, before);
  g_assert_cmpint(slot->time / GST_USECOND, <=, g_get_real_time());
}

static void a_tracked_region_has_its_zones_and_events(void) {
  g_autoptr(CudaVisionSample) sample = first_sample(
      "videotestsrc pattern=white ! video/x-raw,format=GRAY8 ! cudablobs ! cudatrack ! cudarules"
      " ! appsink name=sink");
  const CudaVisionRegion *region = cudavision_sample_get_region(sample, 0, 0);
  g_assert_true(region->track == 1 && !region->is_predicted);
  g_assert_cmpstrv(region->zones, ((const char *const[]){"frame", NULL}));
  const CudaVisionEvent *event = cudavision_sample_get_event(sample, 0, 0);
  const char *const texts[] = {event->type, event->rule, event->label, event->direction, NULL};
  g_assert_cmpstrv(texts, ((const char *const[]){"enter", "frame", "blob", "", NULL}));
  g_assert_true(event->track == 1 && !cudavision_sample_get_event(sample, 0, 1));
}

static GstPadProbeReturn add_a_cat(GstPad *pad, GstPadProbeInfo *info, gpointer unused G_GNUC_UNUSED) {
  g_autoptr(GstCaps) caps = gst_pad_get_current_caps(pad);
  g_autoptr(GError) error = NULL;
  CudaVisionDetection cat = {.slot = 1, .box = {10, 30, 20, 50}, .label = "cat", .class_id = 0, .confidence = 0.5};
  GstBuffer *buffer = gst_buffer_make_writable(GST_PAD_PROBE_INFO_BUFFER(info));
  info->data = buffer;
  g_assert_false(cudavision_buffer_add_regions(buffer, caps, &cat, 1, &error));
  g_assert_cmpstr(error->message, ==, "A box is for slot 1, but the buffer has 1");
  cat.slot = 0;
  g_assert_true(cudavision_buffer_add_regions(buffer, caps, &cat, 1, NULL));
  return GST_PAD_PROBE_OK;
}

static void a_program_adds_regions(void) {
  g_autoptr(GstElement) pipeline = gst_parse_launch(
      "videotestsrc num-buffers=1 ! video/x-raw,width=320,height=240 ! cudaletterbox width=160"
      " ! other/tensors ! cudatrack name=track ! appsink name=sink", NULL);
  g_autoptr(GstElement) track = gst_bin_get_by_name(GST_BIN(pipeline), "track");
  g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
  g_autoptr(GstPad) pad = gst_element_get_static_pad(track, "sink");
  g_autoptr(GstSample) pulled = NULL;
  gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, add_a_cat, NULL, NULL);
  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  g_signal_emit_by_name(sink, "pull-sample", &pulled);
  gst_element_set_state(pipeline, GST_STATE_NULL);
  g_autoptr(CudaVisionSample) sample = cudavision_sample_new(pulled, NULL);
  const CudaVisionRegion *region = cudavision_sample_get_region(sample, 0, 0);
  g_assert_cmpstr(region->label, ==, "cat");
  g_assert_true(region->box.left == 20 && region->box.top == 20 && region->box.bottom == 60);
}

static void a_region_has_its_mask_and_attributes(void) {
  g_autofree char *path = NULL;
  g_close(g_file_open_tmp(NULL, &path, NULL), NULL);
  g_file_set_contents(path,
                      "{\"width\":9,\"height\":9,\"regions\":[{\"x\":0,\"y\":0,\"width\":2,\"height\":1,"
                      "\"id\":4,\"mask\":{\"size\":[1,2],\"counts\":\"11\"},"
                      "\"attributes\":{\"a\":{\"label\":\"red\"},\"b\":{\"embedding\":[0,1]}}}]}",
                      -1, NULL);
  g_autofree char *description =
      g_strdup_printf("filesrc location=%s ! cudajson2regions ! appsink name=sink", path);
  g_autoptr(CudaVisionSample) sample = first_sample(description);
  g_unlink(path);
  const CudaVisionRegion *region = cudavision_sample_get_region(sample, 0, 0);
  g_assert_true(region->id == 4 && region->parent == -1 && region->mask_columns == 2);
  g_assert_cmpstr(region->mask_counts, ==, "11");
  g_assert_cmpstr(region->attributes[0]->label, ==, "red");
  g_assert_true(region->attributes[1]->embedding[1] == 1 && !region->attributes[2]);
}

static void failures_name_their_cause(void) {
  g_autoptr(GError) no_sample = NULL, no_sink = NULL, no_gpu = NULL, no_tensor = NULL;
  g_autoptr(GstElement) sink = gst_element_factory_make("fakesink", "other");
  g_autoptr(CudaVisionSample) sample = first_sample("videotestsrc ! appsink name=sink");
  g_assert_null(cudavision_sample_new(NULL, &no_sample));
  g_assert_cmpstr(no_sample->message, ==, "The sample is NULL");
  g_assert_false(cudavision_prefer_cuda(sink, &no_sink));
  g_assert_cmpstr(no_sink->message, ==, "other is not an appsink");
  g_assert_null(cudavision_context_new(NULL, 99, &no_gpu));
  g_assert_true(g_str_has_prefix(no_gpu->message, "Cannot use CUDA"));
  g_assert_null(cudavision_sample_get_host_data(sample, 5, &no_tensor));
  g_assert_true(g_str_has_prefix(no_tensor->message, "There is no tensor 5"));
}

int main(int argc, char **argv) {
  g_test_init(&argc, &argv, NULL);
  g_assert_true(cudavision_register(NULL));
  g_test_add_func("/tensor", a_tensor_has_its_layout_and_geometry);
  g_test_add_func("/frame", a_frame_has_its_planes_and_regions);
  g_test_add_func("/region", a_region_has_its_angle_and_key_points);
  g_test_add_func("/live", a_live_frame_has_its_camera_and_time);
  g_test_add_func("/tracks", a_tracked_region_has_its_zones_and_events);
  g_test_add_func("/added", a_program_adds_regions);
  g_test_add_func("/attributes", a_region_has_its_mask_and_attributes);
  g_test_add_func("/failures", failures_name_their_cause);
  return g_test_run();
}
