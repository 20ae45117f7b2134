"""The program and the servers around it, all on loopback. The benchmark uses these too."""

import getpass
import json
import os
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paho.mqtt.client as mqtt

PROGRAM = os.environ.get("CUDAVISION_PROGRAM", "cudavision")
PATIENCE = 60
LINE = 'line = [{ name = "middle", points = [[0.5, 0], [0.5, 1]] }]\n'
NO_CAMERAS = "version = 1"
BRIEF_CLIPS = "record-before = 1000\nrecord-after = 500\n"


def until(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_video(path):
    """3 s of 320x240, in which a red box of 40x60 walks from left to right once."""
    scene = (
        "color=gray:320x240:10:3[a]; color=red:40x60:10[b]; [a][b]overlay=t*160-90:100:shortest=1"
    )
    encoder = ["-c:v", "libx264", "-g", "5", "-bf", "0", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", "-filter_complex", scene, *encoder, path], check=True)
    return path


def make_certificate(path):
    """A key and a certificate for 127.0.0.1 that signs itself, in one file."""
    extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-keyout", path, "-out", path, *(f"-addext={it}" for it in extensions)]
    subprocess.run(command, check=True, capture_output=True)
    return path


def decoded(path):
    """The size of each frame that ffmpeg decodes, which must have no complaint."""
    entries = ["-show_entries", "frame=width,height", "-of", "json"]
    probe = subprocess.run(
        ["ffprobe", "-v", "error", *entries, path], capture_output=True, check=True
    )
    assert not probe.stderr, probe.stderr
    return [(it["width"], it["height"]) for it in json.loads(probe.stdout)["frames"]]


def camera(name, uri, more=""):
    return f"[[camera]]\nname = {json.dumps(name)}\nuri = {json.dumps(str(uri))}\n{more}\n"


class Site:
    def __init__(self, folder):
        self.file, self.data = folder / "site.toml", folder / "cudavision-data"
        self.log_file = folder / "log"
        self.process, self.token = None, None

    def write(self, text):
        self.file.with_suffix(".new").write_text(text)
        self.file.with_suffix(".new").rename(self.file)

    def start(self, text=None, arguments=None, listen="127.0.0.1:0", **variables):
        if text is not None:
            self.write(text)
        with self.log_file.open("a") as log:
            # SIGXFSZ stays ignored, so a limit on the size of files acts as a full disk.
            self.process = subprocess.Popen(
                [PROGRAM, "run", "--listen", listen, *(arguments or [self.file])],
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | variables,
                restore_signals=False,
            )
        with self.process.stdout as out:
            greeting = out.readline().decode()
        assert "http://" in greeting, self.log
        self.url = greeting.split()[-1].rstrip("/")
        until(lambda: self.request("/readyz")[0] == 200)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            print(self.log)
            assert "CRITICAL" not in self.log and "panicked" not in self.log

    def reload(self, text):
        before = self.get("/api/site")["reloads"]
        self.write(text)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.get("/api/site")["reloads"] > before)

    @property
    def log(self):
        return self.log_file.read_text()

    def open(self, path, method="GET", body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["Content-Type"] = "application/json"
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=PATIENCE
            )
        except urllib.error.HTTPError as error:
            return error

    def request(self, *arguments, **headers):
        with self.open(*arguments, **headers) as reply:
            return reply.status, reply.read()

    def get(self, path):
        status, body = self.request(path)
        assert status == 200, body
        return json.loads(body)

    def events(self, query=""):
        """All that match, in the order in which they were stored."""
        found, before = [], ""
        while page := self.get(f"/api/events?limit=1000&{query}{before}"):
            found += page
            before = f"&before={page[-1]['id']}"
        return sorted(found, key=lambda it: int(it["id"].split("-")[1]))

    def cameras(self):
        return {it["name"]: it for it in self.get("/api/cameras")}

    def metric(self, name):
        lines = self.request("/metrics")[1].decode().splitlines()
        return sum(float(it.split()[-1]) for it in lines if it.startswith(f"cudavision_{name}"))

    def usage(self):
        """Its threads, its open files and its resident bytes."""
        counts = [len(os.listdir(f"/proc/{self.process.pid}/{it}")) for it in ("task", "fd")]
        with open(f"/proc/{self.process.pid}/statm") as pages:
            return (*counts, int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE"))


class Server:
    """A program that listens on `port`, and that can be stopped and started again."""

    def __init__(self, port, command):
        self.port, self.command, self.process = port, command, None

    def start(self):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command, stdout=quiet, stderr=quiet)
        until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class RtspCamera(Server):
    """MediaMTX with a login. It has the video at /sub, and twice as large at /main."""

    password = "s3cr@t#$*"

    def __init__(self, program, video, folder):
        port, self.video, self.senders = free_port(), video, []
        anyone = {"user": "any", "permissions": [{"action": "publish"}]}
        viewer = {"user": "viewer", "pass": self.password, "permissions": [{"action": "read"}]}
        config = dict.fromkeys(["rtmp", "srt", "hls", "webrtc"], False)
        config |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"]}
        config |= {"paths": {"all_others": {}}, "authInternalUsers": [anyone, viewer]}
        (folder / "mediamtx.yml").write_text(json.dumps(config))
        super().__init__(port, [program, folder / "mediamtx.yml"])

    def start(self):
        super().start()
        larger = ["libx264", "-g", "5", "-tune", "zerolatency", "-s", "640x480"]
        for path, codec in [("sub", ["copy"]), ("main", larger)]:
            command = ["ffmpeg", "-v", "quiet", "-re", "-stream_loop", "-1", "-i", self.video]
            command += ["-c:v", *codec, "-f", "rtsp", "-rtsp_transport", "tcp"]
            command.append(f"rtsp://127.0.0.1:{self.port}/{path}")
            self.senders.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        return self

    def stop(self):
        super().stop()
        for sender in self.senders:
            sender.kill()
            sender.wait()


class Broker(Server):
    """mosquitto, with a subscriber that is in place before the program can connect."""

    def __init__(self, program, folder, certificate=None):
        port, config, self.tls_port = free_port(), folder / "mosquitto.conf", free_port()
        # It would drop root's rights, and then be unable to read the certificate.
        text = f"user {getpass.getuser()}\nallow_anonymous true\nset_tcp_nodelay true\n"
        if certificate:
            text += f"listener {self.tls_port} 127.0.0.1\n"
            text += f"certfile {certificate}\nkeyfile {certificate}\n"
        config.write_text(f"{text}listener {port} 127.0.0.1\n")
        super().__init__(port, [program, "-c", config])
        self.messages, self.client = [], None

    def start(self, frozen=None):
        """The process `frozen` waits meanwhile, since a late subscriber would miss events."""
        if frozen:
            frozen.send_signal(signal.SIGSTOP)
        super().start()
        self.client = self.subscribe(self.messages)
        if frozen:
            frozen.send_signal(signal.SIGCONT)
        return self

    def subscribe(self, messages):
        client, subscribed = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), threading.Event()
        client.on_message = lambda _, __, it: messages.append(
            (it.topic, it.payload.decode(), time.time())
        )
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        assert subscribed.wait(PATIENCE)
        return client

    def stop(self):
        if self.client:
            self.client.disconnect()
            self.client.loop_stop()
        super().stop()

    def events(self):
        return [json.loads(it[1]) for it in self.messages if it[0] == "cudavision/events"]

    def latest(self):
        return {topic: payload for topic, payload, _ in list(self.messages)}


class Hook:
    """A receiver of webhooks, which answers with `status`."""

    def __init__(self, certificate=None):
        self.events, self.logins, self.refused, self.status = [], set(), 0, 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                event, status = (
                    json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                    hook.status,
                )
                hook.logins.add(self.headers["Authorization"])
                hook.events += [event] * (status == 200)
                hook.refused += status != 200
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


def first_arrivals(events):
    return list(dict.fromkeys(it["id"] for it in events))
