"""A script: it forks one supervisor for each socket that the harness hands it, until the harness is gone.

It runs as `python -I -S`, and imports nothing of ours. `process_folder` describes the files.

- A supervisor has `alive` and `control` open before it takes the claim, and starts nothing without it.
- It leads a process session, so that id cannot be reused while it lives. The process gets another group
  there, so `kill 0` misses the supervisor. What is in the session is "all that the process started".
- The status is made after the last byte of output and, if the process was ended, after all of it is gone.
- It needs no harness: not for the deadline, the cap on output, or to keep the output's pipe from filling.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable

IGNORED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")
CHUNK = 2**20
"""No pipe holds more, so one read empties it."""
TAIL = 2**18
NOTICE_ROOM = 64
STRAGGLERS = 0.1
"""Seconds to wait for the output of something like `> >(tee log)`, once the process has exited."""
UNKILLABLE = 5
"""Seconds after which to give up on what KILL does not end, such as another user's process."""


def attempt(action: Callable[..., object], *arguments: object) -> bool:
    try:
        action(*arguments)
    except OSError:
        return False
    return True


class Output:
    """A file of at most `cap` bytes. Past that, or once the disk is full, its end is the latest output."""

    def __init__(self, path: bytes, cap: int) -> None:
        self.file: int | None = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self.cap, self.total, self.saved = cap, 0, 0
        self.tail = bytearray()
        self.due = 0.0

    def add(self, data: bytes) -> None:
        if self.file is None:
            return
        fits = data[: max(0, self.cap - self.total)]
        try:
            written = os.write(self.file, fits) if fits else 0
        except OSError:
            written = 0
        if written < len(fits):
            self.cap = self.total + written
        self.total += len(data)
        self.tail += data[-TAIL:]
        del self.tail[:-TAIL]

    def save_tail(self) -> None:
        if self.file is None or self.total <= max(self.cap, self.saved) or self.cap < 2 * NOTICE_ROOM:
            return
        tail = bytes(self.tail[-(self.cap // 2) :])
        head = self.cap - len(tail) - NOTICE_ROOM
        ending = b"\n[%d bytes were not kept]\n%b" % (self.total - head - len(tail), tail)
        attempt(os.pwrite, self.file, ending, head)
        attempt(os.ftruncate, self.file, head + len(ending))
        self.saved, self.due = self.total, time.monotonic() + 0.25

    def close(self) -> None:
        self.save_tail()
        if self.file is not None:
            os.close(self.file)
        self.file = None
        self.tail.clear()


class Supervisor:
    def __init__(self, folder: bytes, cap: int, grace: float) -> None:
        self.folder, self.grace = folder, grace
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        self.alive, self.control = self.fifo(b"/alive"), self.fifo(b"/control")
        self.output = Output(folder + b"/output", cap)
        self.pipe, self.sink = os.pipe()
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.watched = [self.pipe, self.control, self.signals]
        self.pid = 0
        self.code: int | None = None

    def fifo(self, name: bytes) -> int:
        attempt(os.mkfifo, self.folder + name, 0o600)
        return os.open(self.folder + name, os.O_RDWR | os.O_NONBLOCK)

    def run(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdin: bytes, deadline: float
    ) -> None:
        try:
            self.spawn(argv, cwd, env, stdin)
        except (OSError, ValueError) as error:
            self.output.add(str(error).replace(": b'", ": '").encode(errors="replace"))
            return self.report("unstarted")
        while self.code is None and not self.told and time.time() < deadline:
            self.step(min(1, deadline - time.time()))
        self.step(0)
        reason = "exited" if self.code is not None else "stopped" if self.told else "expired"
        if reason != "exited":
            self.end_all()
        self.wait(STRAGGLERS, lambda: self.pipe not in self.watched)
        self.report(reason)
        while reason == "exited" and not self.told and (self.pipe in self.watched or groups()):
            self.wait(1, lambda: self.told)
        return self.end_all() if self.told and reason == "exited" else None

    def spawn(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdin: bytes) -> None:
        with open(self.folder + b"/input", "wb") as file:
            file.write(stdin)
        os.putenv(b"PATH", env.get(b"PATH", os.defpath))
        os.chdir(cwd)
        self.pid = os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, self.folder + b"/input", os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, self.sink, 1),
                (os.POSIX_SPAWN_DUP2, self.sink, 2),
            ],
            setpgroup=0,
            setsigmask=(),
            setsigdef=[getattr(signal, f"SIG{name}") for name in IGNORED],
        )
        os.close(self.sink)
        os.chdir("/")

    @property
    def told(self) -> bool:
        return self.control not in self.watched

    def step(self, timeout: float) -> None:
        for ready in select.select(self.watched, [], [], max(0, timeout))[0]:
            data = os.read(ready, CHUNK)
            if ready == self.control or not data:
                self.watched.remove(ready)
            elif ready == self.pipe:
                self.output.add(data)
        if time.monotonic() >= self.output.due:
            self.output.save_tail()
        if self.code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.code = os.waitstatus_to_exitcode(status) if pid else None

    def wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        self.step(0)
        while not done() and (left := end - time.monotonic()) > 0:
            self.step(left)

    def end_all(self) -> None:
        for group in groups():
            attempt(os.killpg, group, signal.SIGTERM)
            attempt(os.killpg, group, signal.SIGCONT)
        kill_at, pause = time.monotonic() + self.grace, 0.002
        while (living := groups()) and time.monotonic() < kill_at + UNKILLABLE:
            if time.monotonic() >= kill_at:
                for group in living:
                    attempt(os.killpg, group, signal.SIGKILL)
            self.wait(pause := min(2 * pause, 0.1))

    def report(self, reason: str) -> None:
        self.output.close()
        attempt(os.symlink, f"{self.code or 0} {reason} {self.output.total}", self.folder + b"/status")
        attempt(os.write, self.alive, b".")  # On macOS the end of a FIFO alone wakes no reader.
        os.close(self.alive)


def groups() -> set[int]:
    """The other process groups in this session that hold more than zombies."""
    # One look can miss a child whose parent forked it and exited meanwhile.
    return look() or look()


def look() -> set[int]:
    me, found = os.getpid(), set()
    for pid in process_ids():
        try:
            if os.getsid(pid) == me and (group := os.getpgid(pid)) != me and not is_zombie(pid):
                found.add(group)
        except OSError:
            continue
    return found


def process_ids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    with os.popen("/bin/ps -A -o pid= -o stat=") as listing:
        return [int(pid) for pid, state in map(str.split, listing) if not state.startswith("Z")]


def is_zombie(pid: int) -> bool:
    if sys.platform != "linux":
        return False
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"Z")


def supervise(harness: socket.socket) -> None:
    """Closing `harness` says that the claim is settled. A request that was cut short does not load."""
    with harness:
        request = b"".join(iter(lambda: harness.recv(2**16), b""))
        folder, cap, grace, *process = marshal.loads(request)
        if os.path.lexists(folder + b"/claim"):
            return
        try:
            supervisor = Supervisor(folder, cap, grace)
            os.symlink("supervisor", folder + b"/claim")
        except OSError as error:
            harness.sendall(str(error.strerror).encode())
            return
    supervisor.run(*process)


def take_request(requests: socket.socket, tell: int) -> socket.socket:
    """Raises once the harness is gone. The server then gets no byte, and leaves too."""
    os.setsid()
    with requests:
        (handle,) = socket.recv_fds(requests, 1, 1)[1]
        requests.sendall(b".")
    attempt(os.write, tell, b".")
    os.close(tell)
    return socket.socket(fileno=handle)


def serve() -> None:
    for name in (*IGNORED, "CHLD"):
        signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    while True:  # A supervisor is forked before it is needed, so that no command waits for that.
        taken, tell = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                supervise(take_request(requests, tell))
            finally:
                os._exit(0)
        os.close(tell)
        if not os.read(taken, 1):
            return
        os.close(taken)


if __name__ == "__main__":
    serve()
