"""Child processes, and messages to and from them."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

_LENGTH_BYTES = 8
_BUFFER_BYTES = 2**21
_STARTS = 3
_ENVIRONMENT = {
    # Each child has a core's worth of work, and would start a thread for every core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give a freed picture's pages back, and spend an eighth of the time on faults.
    "MALLOC_MMAP_THRESHOLD_": str(2**24),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}
# The parent finishes its work after these signals, and needs its children for that.
_PROGRAM = """
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
from {module} import {name}
from sptnet.inference.children import _run
_run({name}, {ends}, {arguments!r})
"""


class Pipe:
    """Length-prefixed messages over a socket: five times faster than multiprocessing.Pipe."""

    def __init__(self, end: socket.socket) -> None:
        with suppress(OSError):  # A batch then passes without either side waiting for the other.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self.end, self._reader = end, end.makefile("rb")

    def send(self, message: bytes) -> None:
        length = len(message).to_bytes(_LENGTH_BYTES)
        # Joining the two would copy the message, and two calls would wake the reader twice.
        sent = self.end.sendmsg([length, message])
        for rest in (length[sent:], memoryview(message)[max(0, sent - _LENGTH_BYTES) :]):
            if rest:
                self.end.sendall(rest)

    def receive(self) -> bytes:
        """Raise EOFError once the other process has gone."""
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def close(self) -> None:
        with suppress(OSError):  # This wakes a thread that is reading.
            self.end.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self.end.close()

    def _read(self, length: int) -> bytes:
        if len(data := self._reader.read(length)) < length:
            raise EOFError
        return data


class Child:
    """Runs `main(*pipes, *arguments)`, which ends when its parent does.

    Unlike multiprocessing, it does not import the user's script again. The arguments are literals,
    and `files` are descriptors that the child inherits.
    """

    def __init__(
        self,
        main: Callable[..., None],
        arguments: Sequence[object] = (),
        pipes: int = 1,
        files: Sequence[int] = (),
    ) -> None:
        self._main, self._arguments, self._files = main, tuple(arguments), files
        self._count, self._ready = pipes, False
        self._start()

    def ready(self) -> list[Pipe]:
        """Wait until it has started, and return the parent's ends of its pipes."""
        for _ in range(_STARTS):
            with suppress(EOFError, OSError):
                self._ready = self._ready or bool(self._pipes[0].receive())
                return self._pipes
            self.restart()  # At first, a child also dies of a SIGTERM that is meant for its parent.
        raise RuntimeError(f"The child process for {self._main.__module__} did not start.")

    def restart(self) -> None:
        self.close()
        self._start()

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        for pipe in self._pipes:
            pipe.close()

    def _start(self) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(self._count)), strict=True)
        ends, main = [end.fileno() for end in theirs], self._main
        program = _PROGRAM.format(
            module=main.__module__, name=main.__name__, ends=ends, arguments=self._arguments
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[*ends, *self._files],
            env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for end in theirs:
            end.close()
        self._pipes, self._ready = [*map(Pipe, ours)], False


def _run(main: Callable[..., None], ends: list[int], arguments: tuple[object, ...]) -> None:
    pipes = [Pipe(socket.socket(fileno=end)) for end in ends]
    with suppress(EOFError, ConnectionError):
        pipes[0].send(b"ready")
        main(*pipes, *arguments)
    os._exit(0)  # Its other threads may be at work for the parent that has gone.
