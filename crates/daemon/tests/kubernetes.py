"""A real API server on loopback, and processes that stand for the chart's pods."""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import threading

from harness import Server, Site, free_port, until


class Kubernetes:
    def __init__(self, tool, folder):
        self.tool, self.folder, self.port = tool, folder, free_port()
        self.certificate, key = folder / "crt", folder / "key"
        # rustls takes no authority's certificate for a server's.
        extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        command += [
            "-keyout",
            key,
            "-out",
            self.certificate,
            *(it for one in extensions for it in ("-addext", one)),
        ]
        subprocess.run(command, check=True, capture_output=True)
        admin = os.urandom(16).hex()
        (folder / "tokens").write_text(f"{admin},admin,1,system:masters\n")
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": admin}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (folder / "config").write_text(json.dumps(config))
        port = free_port()
        clients, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        flags = {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
        }
        self.etcd = Server(port, [tool("etcd"), *(f"--{name}={it}" for name, it in flags.items())])
        flags = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.certificate,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "test",
        }
        self.server = Server(
            self.port, [tool("kube-apiserver"), *(f"--{name}={it}" for name, it in flags.items())]
        )

    def start(self):
        self.etcd.start()
        self.server.start()
        until(lambda: self.run("kubectl", "get", "--raw", "/readyz", check=False) == "ok", 180)

    def stop(self):
        self.server.stop()
        self.etcd.stop()

    def run(self, program, *arguments, check=True):
        variables = os.environ | {
            "KUBECONFIG": str(self.folder / "config"),
            "HOME": str(self.folder),
        }
        result = subprocess.run(
            [self.tool(program), *arguments], capture_output=True, text=True, env=variables
        )
        assert not check or (result.returncode == 0 and "PodSecurity" not in result.stderr), (
            result.stderr
        )
        return result.stdout

    def get(self, kind, namespace):
        return json.loads(
            self.run("kubectl", "-n", namespace, "get", kind, "cudavision", "-o", "json")
        )


class Link:
    """Passes connections on to a port. While it is cut, they hang."""

    def __init__(self, port):
        self.listener, self.is_cut = socket.create_server(("127.0.0.1", 0)), False
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self.relay, args=pair, daemon=True).start()

    def relay(self, source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.is_cut:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


class Pod(Site):
    """Runs with the arguments, the Secret, the ConfigMap and the account of the installed chart."""

    def __init__(self, kubernetes, namespace, name, folder):
        (folder / name).mkdir()
        super().__init__(folder / name)
        self.kubernetes, self.namespace, self.name = kubernetes, namespace, name
        self.link = Link(kubernetes.port)
        secret = kubernetes.get("secret", namespace)["data"]
        self.variables = {name: base64.b64decode(it).decode() for name, it in secret.items()}
        self.token = self.variables["CUDAVISION_TOKEN"]
        spec = kubernetes.get("statefulset", namespace)["spec"]["template"]["spec"]
        self.arguments = [
            it
            for it in spec["containers"][0]["args"]
            if not it.startswith(("--listen", "--storage"))
        ]
        token = kubernetes.run(
            "kubectl", "-n", namespace, "create", "token", spec["serviceAccountName"]
        )
        for file, text in [
            ("token", token),
            ("namespace", namespace),
            ("ca.crt", kubernetes.certificate.read_text()),
        ]:
            self.file.with_name(file).write_text(text)
        self.file.symlink_to("..data/site.toml")
        self.mount_config()

    def mount_config(self):
        """Swaps a link to a folder, as the kubelet does."""
        folder, link = (self.file.with_name(f"..{it}") for it in (os.urandom(4).hex(), "new"))
        folder.mkdir()
        (folder / "site.toml").write_text(
            self.kubernetes.get("configmap", self.namespace)["data"]["site.toml"]
        )
        link.symlink_to(folder.name)
        link.rename(self.file.with_name("..data"))

    def join(self):
        return self.start(
            arguments=[self.file, f"--storage={self.data}", *self.arguments],
            POD_NAME=self.name,
            POD_IP="127.0.0.1",
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(self.link.port),
            CUDAVISION_SERVICE_ACCOUNT=str(self.file.parent),
            **self.variables,
        )

    def lease(self):
        return self.kubernetes.run("kubectl", "-n", self.namespace, "get", "leases", "-o", "json")

    def watched(self):
        return set(
            re.findall(r'camera_up\{camera="(.*)"\} 1', self.request("/metrics")[1].decode())
        )
