"""An RTSP camera on loopback, by gst-rtsp-server. Prints its port once it listens.

Usage: camera.py PORT WIDTH h264|jpeg [USER PASSWORD]
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

port, width, codec, *login = sys.argv[1:]
Gst.init(None)
encoder = {"h264": "openh264enc gop-size=5 ! rtph264pay", "jpeg": "jpegenc ! rtpjpegpay"}[codec]
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay0 "
    "videotestsrc is-live=true pattern=red "
    f"! video/x-raw,format=I420,width={width},height=48,framerate=25/1 ! {encoder} name=pay1"
)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
if login:
    auth, token = GstRtspServer.RTSPAuth(), GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(*login), token)
    server.set_auth(auth)
    rights = "viewer, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
server.get_mount_points().add_factory("/live", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
