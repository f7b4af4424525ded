"""A forward proxy on loopback, which sends every host's traffic to one local port, and a CA of the test's own."""

import base64
import datetime
import select
import socket
import socketserver
import ssl
import threading
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PASSWORD = "proxy-password"
_AUTHORIZATION = b"Basic " + base64.b64encode(f"me:{PASSWORD}".encode())


class Proxy(socketserver.ThreadingTCPServer):
    """With `tls`, it ends each tunnel's TLS itself, as a company's proxy does."""

    daemon_threads = True

    def __init__(self, target_port, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port, self.tls, self.asked = target_port, tls, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, password=PASSWORD):
        return f"http://me:{password}@127.0.0.1:{self.server_address[1]}"

    def handle_error(self, request, client_address):
        """A client that doesn't trust the certificate hangs up."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client, head = self.request, b""
        while b"\r\n\r\n" not in head and (more := client.recv(65536)):
            head += more
        method, target, _ = head.split(b" ", 2)
        self.server.asked.append(target.decode() if method == b"CONNECT" else urlsplit(target.decode()).netloc)
        if _AUTHORIZATION not in head:
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
            if method == b"CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                with self.server.tls.wrap_socket(client, server_side=True) as tunnel:
                    _join(tunnel, upstream)
            else:
                upstream.sendall(head)
                _join(client, upstream)


def _join(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)


def certify(host, path):
    """Write a self-signed certificate for a host to `path`, and give a server's context that shows it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)]), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    key_path = path.with_suffix(".key")
    key_path.write_bytes(private_pem(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key_path)
    return context


def private_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
