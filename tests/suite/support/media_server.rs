//! MediaMTX on loopback, with ffmpeg sending it a camera's video and sound, and certificates for it.

use std::net::{TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::servers::free_port;
use super::{eventually, has};

/// Names the program.
const MEDIAMTX: &str = "CUDAVISION_MEDIAMTX";

pub fn has_media_server() -> bool {
    has(MEDIAMTX, std::env::var_os(MEDIAMTX).is_some())
}

/// A process that is killed when this is dropped.
pub struct Running(Child);

impl Running {
    /// `arguments` are split at spaces.
    pub fn start(program: impl AsRef<std::ffi::OsStr>, arguments: &str, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command
            .args(arguments.split_whitespace())
            .current_dir(folder)
            .env_remove("LD_LIBRARY_PATH");
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Sends `camera.flv` in real time, over and over.
    pub fn publisher(folder: &Path, target: &str) -> Self {
        Self::start(
            "ffmpeg",
            &format!("-re -stream_loop -1 -i camera.flv -c copy {target}"),
            folder,
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_udp_port() -> u16 {
    UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_for_port(port: u16) {
    eventually("a server", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// `camera.pem` and `camera.key` for 127.0.0.1, from the authority `site.pem`, and `other.pem`.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new() -> Self {
        let made = Self(tempfile::tempdir().unwrap());
        let camera = "-CA site.pem -CAkey site.key -addext subjectAltName=IP:127.0.0.1";
        for (name, more) in [("site", ""), ("other", ""), ("camera", camera)] {
            made.openssl(&format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {more}"
            ));
        }
        made
    }

    fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .env_remove("LD_LIBRARY_PATH");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// As `openssl` prints it.
    pub fn fingerprint(&self, name: &str) -> String {
        self.openssl(&format!("x509 -noout -fingerprint -sha256 -in {name}"))
    }
}

/// Its path `cam` is open to all, and `locked` to `viewer:hunter2`, as is `rtp`, which serves the
/// H.264 that comes to `rtp_input`.
pub struct MediaServer {
    pub rtsp: u16,
    pub rtsps: u16,
    pub rtmp: u16,
    pub srt: u16,
    pub rtp_input: u16,
    pub certificates: Certificates,
    _process: Running,
}

impl MediaServer {
    /// It needs four UDP ports in a row, of which some may be taken.
    pub fn start() -> Self {
        (0..5).find_map(|_| Self::try_to_start()).expect("MediaMTX does not start")
    }

    fn try_to_start() -> Option<Self> {
        let ([rtsp, rtsps, rtmp], srt) = ([(); 3].map(|()| free_port()), free_udp_port());
        let (certificates, rtp) = (Certificates::new(), free_udp_port() & !3);
        let rtp_input = free_udp_port();
        let sdp = "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=camera\nc=IN IP4 127.0.0.1\nt=0 0\n\
                   m=video 0 RTP/AVP 96\na=rtpmap:96 H264/90000\na=fmtp:96 packetization-mode=1\n";
        let at = |port| format!("127.0.0.1:{port}");
        let settings = serde_json::json!({
            "rtspAddress": at(rtsp), "rtspsAddress": at(rtsps), "rtmpAddress": at(rtmp), "srtAddress": at(srt),
            "rtpAddress": at(rtp), "rtcpAddress": at(rtp + 1), "srtpAddress": at(rtp + 2), "srtcpAddress": at(rtp + 3),
            "rtspTransports": ["tcp", "udp"], "rtspEncryption": "optional", "rtspAuthMethods": ["digest"],
            "rtspServerKey": "camera.key", "rtspServerCert": "camera.pem", "hls": false, "webrtc": false,
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}, {"action": "read", "path": "cam"}]},
                {"user": "viewer", "pass": "hunter2", "permissions": [{"action": "read"}]},
            ],
            "paths": {"rtp": {"source": format!("udp+rtp://{}", at(rtp_input)), "rtpSDP": sdp}, "all_others": {}},
        });
        std::fs::write(certificates.path("server.yml"), settings.to_string()).unwrap();
        let mut process = Running::start(
            std::env::var_os(MEDIAMTX).unwrap(),
            "server.yml",
            &certificates.path(""),
        );
        let mut has_quit = || process.0.try_wait().unwrap().is_some();
        eventually("a server", || has_quit() || TcpStream::connect(("127.0.0.1", rtmp)).is_ok());
        (!has_quit()).then_some(Self {
            rtsp,
            rtsps,
            rtmp,
            srt,
            rtp_input,
            certificates,
            _process: process,
        })
    }

    pub fn publish(&self, folder: &Path, path: &str) -> Running {
        Running::publisher(folder, &format!("-f flv rtmp://127.0.0.1:{}/{path}", self.rtmp))
    }
}
