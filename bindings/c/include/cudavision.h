/* cudavision: a GstSample's tensors and their geometry, with no copy.
 *
 * Build with `pkg-config --cflags --libs cudavision`. No CUDA header is needed.
 * Functions may be called from any thread, and leave its CUDA context as it was.
 * Pointers that a sample gives live as long as it does. Structs may grow at their ends.
 */
#ifndef CUDAVISION_H
#define CUDAVISION_H

/* GLib before 2.76 trips over nvcc's macro of this name. */
#pragma push_macro("__noinline__")
#undef __noinline__
#include <gst/gst.h>
#pragma pop_macro("__noinline__")

G_BEGIN_DECLS

/* CUcontext; CUstream and cudaStream_t. */
struct CUctx_st;
struct CUstream_st;

typedef struct CudaVisionSample CudaVisionSample;

typedef enum {
  CUDAVISION_UINT8,
  CUDAVISION_UINT16,
  CUDAVISION_UINT32,
  CUDAVISION_UINT64,
  CUDAVISION_INT8,
  CUDAVISION_INT16,
  CUDAVISION_INT32,
  CUDAVISION_INT64,
  CUDAVISION_FLOAT16,
  CUDAVISION_FLOAT32,
  CUDAVISION_FLOAT64
} CudaVisionType;

/* A tensor, or a plane of video: rows, columns and, if it has several, channels. */
typedef struct {
  const char *name; /* of a model's output, else empty */
  CudaVisionType type;
  guint n_axes;
  const gsize *shape;   /* outermost first */
  const gsize *strides; /* in bytes */
} CudaVisionTensor;

/* Coordinates are pixel edges. */
typedef struct {
  double left, top, right, bottom;
} CudaVisionBox;

typedef struct {
  double x, y, confidence;
} CudaVisionKeypoint;

/* An answer of cudaclassify: a label, or an embedding of length 1. */
typedef struct {
  const char *name, *label; /* the label is empty for an embedding */
  double confidence;        /* -1 for an embedding */
  guint n_embedding;
  const float *embedding;
} CudaVisionAttribute;

/* In the source frame's pixels. Numbers that do not apply are -1. */
typedef struct {
  const char *label; /* UTF-8; empty if it has none */
  CudaVisionBox box;
  gint class_id;
  double confidence;
  double area, cx, cy;
  double angle; /* the box is turned clockwise about its centre by so many degrees; 0 if upright */
  guint n_keypoints;
  const CudaVisionKeypoint *keypoints;
  guint64 track;            /* from cudatrack; 0 if it has none */
  gboolean is_predicted;    /* the box is the tracker's, on a frame that no model saw */
  const char *const *zones; /* those of cudarules that it is in; NULL ends the list */
  gint64 id, parent;        /* from cudacrop; a child was found in the crop of its parent */
  guint mask_rows, mask_columns;
  const char *mask_counts; /* COCO's run lengths over the box, edges rounded up; NULL if it has none */
  const CudaVisionAttribute *const *attributes; /* NULL ends the list */
} CudaVisionRegion;

/* A box that the program's own model has found. This struct does not grow. */
typedef struct {
  guint slot;        /* the index of its picture in the batch */
  CudaVisionBox box; /* in that picture's pixels */
  const char *label; /* UTF-8, or NULL */
  gint class_id;     /* or -1 */
  double confidence;
} CudaVisionDetection;

/* What cudarules has found. Each is also a bus message, as are those that have no frame. */
typedef struct {
  const char *type; /* "cross", "enter", "exit" or "dwell" */
  const char *rule, *label;
  const char *direction; /* of a crossing, "left" or "right"; else empty */
  guint64 track;
} CudaVisionEvent;

/* One source frame, and where it lies in the picture that was derived from it. */
typedef struct {
  guint source; /* the number of the cudabatch pad, else 0 */
  GstClockTime pts;
  guint source_width, source_height;
  guint content[4];                  /* x, y, width and height of what is not padding */
  double to_output[6], to_source[6]; /* 2x3 matrices, row by row */
  gboolean is_truncated;             /* cudablobs found more than it may list */
  const char *camera;                /* of its cudaurisrc, in UTF-8; empty if it has none */
  GstClockTime time;                 /* of a live frame, since 1970 in UTC; else GST_CLOCK_TIME_NONE */
  gboolean is_skipped;               /* cudagate kept it from the model; no tensor has it */
} CudaVisionSlot;

/* Starts GStreamer and registers the elements, which this library holds too. A program needs it
 * only where the plugin is not installed. */
gboolean cudavision_register(GError **error);

/* Makes an appsink prefer CUDA memory, unless it already has caps, and take frames with any
 * strides. Call it before the pipeline starts. */
gboolean cudavision_prefer_cuda(GstElement *appsink, GError **error);

/* For gst_element_set_context on a pipeline; unref it after. `context` is on GPU `device`, and
 * outlives the pipeline and its samples. NULL is the primary context, the CUDA runtime's. */
GstContext *cudavision_context_new(struct CUctx_st *context, guint device, GError **error);

/* Takes its own reference. The memory stays valid and unchanged until the free. */
CudaVisionSample *cudavision_sample_new(GstSample *sample, GError **error);
/* Gives the memory back in stream order, so work that reads it may still be pending. */
void cudavision_sample_free(CudaVisionSample *sample);

/* The GPU that has the memory; -1 if the host has it. */
gint cudavision_sample_get_device(const CudaVisionSample *sample);

/* These four give NULL past the last one. Video that was not derived from other frames has one
 * slot, for itself. */
const CudaVisionTensor *cudavision_sample_get_tensor(const CudaVisionSample *sample, guint tensor);
const CudaVisionSlot *cudavision_sample_get_slot(const CudaVisionSample *sample, guint slot);
const CudaVisionRegion *cudavision_sample_get_region(const CudaVisionSample *sample, guint slot,
                                                     guint region);
const CudaVisionEvent *cudavision_sample_get_event(const CudaVisionSample *sample, guint slot,
                                                   guint event);

/* A device pointer, for the work that is queued on `stream` from now until the free. It does not
 * wait. `stream` is of the memory's context, or NULL, and outlives the sample. */
const void *cudavision_sample_get_device_data(const CudaVisionSample *sample, guint tensor,
                                              struct CUstream_st *stream, GError **error);
/* A host pointer, with the same strides. CUDA memory is waited for and downloaded, once. */
const void *cudavision_sample_get_host_data(const CudaVisionSample *sample, guint tensor,
                                            GError **error);

/* Maps a box in the derived picture to the source frame, and clips it. `slot` is a sample's own,
 * not a copy. */
CudaVisionBox cudavision_slot_to_source(const CudaVisionSlot *slot, CudaVisionBox box);

/* Adds regions to a writable buffer that has `caps`, such as in a pad probe. They are mapped to
 * their source frames, and joined across tiles. */
gboolean cudavision_buffer_add_regions(GstBuffer *buffer, GstCaps *caps,
                                       const CudaVisionDetection *detections, guint n_detections,
                                       GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CudaVisionSample, cudavision_sample_free)

G_END_DECLS

#endif
