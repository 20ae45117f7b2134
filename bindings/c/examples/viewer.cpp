// Shows a camera or a file with its detections, in a Qt window.
//
//   c++ -std=c++17 -fPIC viewer.cpp -o viewer $(pkg-config --cflags --libs cudavision Qt6Widgets)
//   ./viewer URI MODEL.onnx [SCREENSHOT.png]
//
// With a third argument, it saves the window at the first frame and quits.
#include <cudavision.h>

#include <QApplication>
#include <QPainter>
#include <QTimer>
#include <QWidget>
#include <memory>

// The detector works on the GPU. Only what is shown is converted and downloaded.
static const char *const PIPELINE =
    "cudaurisrc name=source ! cudaletterbox ! cudainfer name=infer ! cudaboxes ! cudarestore"
    " ! cudayuv2rgb ! appsink name=sink caps=video/x-raw,format=RGBx max-buffers=1 drop=true";

class Viewer : public QWidget {
public:
  // Takes the reference.
  void present(GstSample *pulled) {
    const bool is_first = !sample;
    sample.reset(cudavision_sample_new(pulled, nullptr));
    gst_sample_unref(pulled);
    if (is_first && sample) resize(frame().size());
    update();
  }

protected:
  void paintEvent(QPaintEvent *) override {
    QPainter painter(this);
    painter.fillRect(rect(), Qt::black);
    if (!sample) return;
    const QImage image = frame();
    const double scale = qMin(1.0 * width() / image.width(), 1.0 * height() / image.height());
    painter.drawImage(QRectF(QPointF(), QSizeF(image.size()) * scale), image);
    painter.setPen(QPen(Qt::green, 2));
    for (guint index = 0; auto *region = cudavision_sample_get_region(sample.get(), 0, index); index++) {
      const auto [left, top, right, bottom] = region->box;
      const QRectF box(QPointF(left, top) * scale, QPointF(right, bottom) * scale);
      painter.drawRect(box);
      painter.drawText(box.topLeft() - QPointF(0, 4), QString::fromUtf8(region->label));
    }
  }

private:
  // Over the sample's own memory.
  QImage frame() const {
    const CudaVisionTensor *plane = cudavision_sample_get_tensor(sample.get(), 0);
    const void *pixels = cudavision_sample_get_host_data(sample.get(), 0, nullptr);
    return {static_cast<const uchar *>(pixels), int(plane->shape[1]), int(plane->shape[0]),
            qsizetype(plane->strides[0]), QImage::Format_RGBX8888};
  }

  std::unique_ptr<CudaVisionSample, void (*)(CudaVisionSample *)> sample{nullptr, cudavision_sample_free};
};

static int fail(const char *reason) {
  g_printerr("viewer: %s\n", reason);
  return 1;
}

int main(int argc, char **argv) {
  QApplication application(argc, argv);
  if (argc < 3) return fail("usage: viewer URI MODEL.onnx [SCREENSHOT.png]");
  g_autoptr(GError) error = nullptr;
  if (!cudavision_register(&error)) return fail(error->message);
  g_autoptr(GstElement) pipeline = gst_parse_launch(PIPELINE, &error);
  if (error) return fail(error->message);
  gst_child_proxy_set(GST_CHILD_PROXY(pipeline), "source::uri", argv[1], "infer::model", argv[2], nullptr);
  g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
  g_autoptr(GstBus) bus = gst_element_get_bus(pipeline);
  cudavision_prefer_cuda(sink, nullptr);

  Viewer viewer;
  QTimer timer;
  QObject::connect(&timer, &QTimer::timeout, [&] {
    GstSample *pulled = nullptr;
    g_signal_emit_by_name(sink, "try-pull-sample", GstClockTime(0), &pulled);
    if (pulled) viewer.present(pulled);
    if (pulled && argc > 3) application.exit(viewer.grab().save(argv[3]) ? 0 : fail("cannot save"));
    if (g_autoptr(GstMessage) message = gst_bus_pop_filtered(bus, GST_MESSAGE_ERROR)) {
      g_autoptr(GError) cause = nullptr;
      gst_message_parse_error(message, &cause, nullptr);
      application.exit(fail(cause->message));
    }
  });
  timer.start(5);
  viewer.show();
  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  const int status = application.exec();
  gst_element_set_state(pipeline, GST_STATE_NULL);
  return status;
}
