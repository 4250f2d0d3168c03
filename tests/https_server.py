"""An HTTPS server on loopback, with a certificate authority of its own."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


class HttpsServer(ThreadingHTTPServer):
    """`routes` maps a path to bytes, or to a function that returns (status, headers, body).

    A header set to None is left out. Clients need `environment` to trust the server.
    """

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.environment = {"SSL_CERT_FILE": str(folder / "authority.pem")}
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.routes, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # Clients hang up on purpose.
            super().handle()

    def do_GET(self):
        self.server.requests.append(self.path)
        route = self.server.routes.get(self.path.partition("?")[0], lambda: (404, {}, b""))
        status, headers, body = route() if callable(route) else (200, {}, route)
        self.close_connection = "Content-Length" in headers
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
