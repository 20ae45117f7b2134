// An RTSP camera on loopback, by gst-rtsp-server. Prints its port once it listens.
//
//   camera PORT WIDTH h264|jpeg [USER PASSWORD]
//   camera PORT WIDTH h264-pairs    every other frame repeats the timestamp before it
//   camera PORT 0 CLIP.mp4
#include <gst/rtsp-server/rtsp-server.h>
#include <stdio.h>

static void require_login(GstRTSPServer *server, GstRTSPMediaFactory *factory, const char *user,
                          const char *password) {
  GstRTSPAuth *auth = gst_rtsp_auth_new();
  GstRTSPToken *token =
      gst_rtsp_token_new(GST_RTSP_TOKEN_MEDIA_FACTORY_ROLE, G_TYPE_STRING, "viewer", NULL);
  gst_rtsp_auth_add_basic(auth, gst_rtsp_auth_make_basic(user, password), token);
  gst_rtsp_server_set_auth(server, auth);
  gst_rtsp_media_factory_add_role(factory, "viewer", GST_RTSP_PERM_MEDIA_FACTORY_ACCESS,
                                  G_TYPE_BOOLEAN, TRUE, GST_RTSP_PERM_MEDIA_FACTORY_CONSTRUCT,
                                  G_TYPE_BOOLEAN, TRUE, NULL);
}

static GstPadProbeReturn pair_times(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *probe,
                                    gpointer data G_GNUC_UNUSED) {
  GstBuffer *frame = probe->data = gst_buffer_make_writable(probe->data);
  GST_BUFFER_PTS(frame) -= GST_BUFFER_PTS(frame) % (80 * GST_MSECOND);
  return GST_PAD_PROBE_OK;
}

static void send_in_pairs(GstRTSPMediaFactory *factory G_GNUC_UNUSED, GstRTSPMedia *media) {
  g_autoptr(GstElement) bin = gst_rtsp_media_get_element(media);
  g_autoptr(GstElement) payloader = gst_bin_get_by_name(GST_BIN(bin), "pay1");
  g_autoptr(GstPad) input = gst_element_get_static_pad(payloader, "sink");
  gst_pad_add_probe(input, GST_PAD_PROBE_TYPE_BUFFER, pair_times, NULL, NULL);
}

int main(int count, char **arguments) {
  if (count != 4 && count != 6) return 2;
  gst_init(NULL, NULL);
  const char *encoder = g_str_equal(arguments[3], "jpeg") ? "jpegenc ! rtpjpegpay"
                                                          : "openh264enc gop-size=5 ! rtph264pay";
  GstRTSPMediaFactory *factory = gst_rtsp_media_factory_new();
  const char *launch =
      g_str_has_suffix(arguments[3], ".mp4")
          ? g_strdup_printf("filesrc location=\"%s\" ! qtdemux ! h264parse ! rtph264pay name=pay0",
                            arguments[3])
          : g_strdup_printf("audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay0 "
                            "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,"
                            "width=%s,height=48,framerate=25/1 ! %s name=pay1",
                            arguments[2], encoder);
  gst_rtsp_media_factory_set_launch(factory, launch);
  if (g_str_equal(arguments[3], "h264-pairs"))
    g_signal_connect(factory, "media-configure", G_CALLBACK(send_in_pairs), NULL);

  GstRTSPServer *server = gst_rtsp_server_new();
  g_object_set(server, "address", "127.0.0.1", "service", arguments[1], "backlog", 256, NULL);
  if (count == 6) require_login(server, factory, arguments[4], arguments[5]);
  gst_rtsp_mount_points_add_factory(gst_rtsp_server_get_mount_points(server), "/live", factory);
  if (gst_rtsp_server_attach(server, NULL) == 0) return 1;
  printf("%d\n", gst_rtsp_server_get_bound_port(server));
  fflush(stdout);
  g_main_loop_run(g_main_loop_new(NULL, FALSE));
}
