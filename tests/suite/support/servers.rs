//! Cameras on loopback, which the tests start and break.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{has, has_element};

/// Names the program that `tests/camera.c` gives.
const CAMERA: &str = "CUDAVISION_CAMERA";

pub fn has_rtsp_server() -> bool {
    has(CAMERA, std::env::var_os(CAMERA).is_some()) && has_element("rtspsrc")
}

/// A port on which nothing listens.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Red video, 48 rows high, after a stream of sound. Dropping it is pulling the plug.
pub struct RtspCamera(Child);

impl RtspCamera {
    pub fn start(port: u16, width: u32, login: &[&str]) -> Self {
        let has_h264 = has_element("openh264dec") || has_element("nvh264dec");
        let codec = if has_h264 { "h264" } else { "jpeg" };
        Self::with(port, &[&[&width.to_string(), codec], login].concat())
    }

    /// `arguments` are those that follow the port in `tests/camera.c`.
    pub fn with(port: u16, arguments: &[&str]) -> Self {
        let mut command = Command::new(std::env::var_os(CAMERA).unwrap());
        // It runs on the GStreamer that it was built for, whichever the tests run on.
        for name in ["LD_LIBRARY_PATH", "GST_PLUGIN_SYSTEM_PATH", "GST_REGISTRY", "GST_TRACERS"] {
            command.env_remove(name);
        }
        command.arg(port.to_string()).args(arguments);
        let mut camera = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(camera.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim(), port.to_string());
        camera
    }

    /// `STOP` leaves its connections open, and dead.
    pub fn signal(&self, name: &str) {
        signal(&self.0, name);
    }
}

impl Drop for RtspCamera {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn signal(process: &Child, name: &str) {
    let script = format!("kill -s {name} {}", process.id());
    assert!(
        Command::new("sh")
            .args(["-c", &script])
            .env_remove("LD_LIBRARY_PATH")
            .status()
            .unwrap()
            .success()
    );
}

/// Sends an MJPEG part, each of its pieces by itself: ten times to one client, and then for as long
/// as a second listens. Gives its port.
pub fn mjpeg_camera(pieces: &[&[u8]]) -> u16 {
    let pieces: Vec<_> = pieces.iter().map(|piece| piece.to_vec()).collect();
    let pause = Duration::from_millis(40) / pieces.len() as u32;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (count, mut client) in [10, usize::MAX].into_iter().zip(listener.incoming().flatten()) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client.set_nodelay(true).unwrap();
            let _ = write!(
                client,
                "HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n"
            );
            for piece in (0..count).flat_map(|_| &pieces) {
                if client.write_all(piece).is_err() {
                    break;
                }
                std::thread::sleep(pause);
            }
        }
    });
    port
}

pub fn file_uri(path: &Path) -> String {
    glib::filename_to_uri(path, None).unwrap().into()
}

/// Answers each HTTP request with what `answer` writes, from the status line on. Gives its port.
pub fn http_server(answer: impl Fn(&mut TcpStream) -> io::Result<()> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.set_nodelay(true).and_then(|()| answer(&mut client));
        }
    });
    port
}

/// Stands between clients and an RTSP server, and notes what they send.
pub struct Relay {
    pub port: u16,
    pub sent: Arc<Mutex<String>>,
}

impl Relay {
    /// `edit` may change each request that is text.
    pub fn to(server: u16, edit: fn(&str) -> String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), sent: Arc::default() };
        let sent = relay.sent.clone();
        let serve = move |mut client: TcpStream| -> io::Result<()> {
            let mut server = TcpStream::connect(("127.0.0.1", server))?;
            let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
            std::thread::spawn(move || {
                let _ = io::copy(&mut answers, &mut back);
                back.shutdown(Shutdown::Both)
            });
            let mut block = [0; 8192];
            while let Ok(count @ 1..) = client.read(&mut block) {
                sent.lock().push_str(&String::from_utf8_lossy(&block[..count]));
                let edited = str::from_utf8(&block[..count]).map(edit);
                server.write_all(edited.as_ref().map_or(&block[..count], String::as_bytes))?;
            }
            server.shutdown(Shutdown::Both)
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(client));
            }
        });
        relay
    }

    pub fn count(&self, text: &str) -> usize {
        self.sent.lock().matches(text).count()
    }
}
