"""TLS and SASL PLAIN in front of the mock broker, which has neither."""

import select
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import suppress

_API_VERSIONS, _HANDSHAKE, _AUTHENTICATE = 18, 17, 36
_UNSUPPORTED_MECHANISM, _AUTHENTICATION_FAILED = 33, 58


class SecureGateway(socketserver.ThreadingTCPServer):
    """It wants a client certificate from `authority`, and then the password."""

    daemon_threads = True

    def __init__(self, broker, authority, username, password):
        super().__init__(("127.0.0.1", 0), _Connection)
        host, port = broker.address.split(":")
        self.behind = host, int(port)
        self.credentials = [username.encode(), password.encode()]
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.verify_mode = ssl.CERT_REQUIRED
        authority.configure_trust(self.context)
        authority.issue_cert("127.0.0.1").configure_cert(self.context)
        self.address = "{}:{}".format(*self.server_address)
        broker.advertise(*self.server_address)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError, struct.error),
            self.server.context.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(self.server.behind) as broker,
        ):
            if self._authenticate(client, broker):
                while True:
                    source = select.select([client, broker], [], [])[0][0]
                    write_frame(broker if source is client else client, read_frame(source))

    def _authenticate(self, client, broker):
        while True:
            request = read_frame(client)
            api, version, number, name_length = struct.unpack_from(">hhih", request)
            body = request[10 + name_length :]
            if api == _API_VERSIONS:
                write_frame(broker, request)
                reply = read_frame(broker)
                (count,) = struct.unpack_from(">i", reply, 6)
                added = struct.pack(">i6h", count + 2, _HANDSHAKE, 0, 1, _AUTHENTICATE, 0, 1)
                write_frame(client, reply[:6] + added + reply[10:])
            elif api == _HANDSHAKE:
                error = 0 if body[2:] == b"PLAIN" else _UNSUPPORTED_MECHANISM
                write_frame(client, struct.pack(">ihih5s", number, error, 1, 5, b"PLAIN"))
            elif api == _AUTHENTICATE:
                right = body[4:].split(b"\0")[1:] == self.server.credentials
                error = 0 if right else _AUTHENTICATION_FAILED
                write_frame(client, struct.pack(">ihhi", number, error, -1, 0) + bytes(8 * version))
                if right:
                    return True
            else:
                return False


def read_frame(connection):
    (length,) = struct.unpack(">i", _exactly(connection, 4))
    return _exactly(connection, length)


def _exactly(connection, length):
    data = b""
    while len(data) < length:
        if not (part := connection.recv(length - len(data))):
            raise ConnectionResetError
        data += part
    return data


def write_frame(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)
