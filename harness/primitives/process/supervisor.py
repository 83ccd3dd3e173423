"""The fork server: a script that forks one supervisor for each socket it is sent, until the harness exits.

The script runs under `python -I -S` and loads only two files of this package, by their paths.
`directory.py` describes the files.

- A supervisor opens `alive` and `control` before it takes the claim, and starts nothing without the claim.
- A supervisor leads a process session, so the session's id cannot be reused while it lives. The process runs
  in another group of that session, so `kill 0` misses the supervisor. The members of the session count as the
  process's descendants.
- The status is created after the last byte of output and, if the process was terminated, after all its
  descendants are gone.
- A supervisor enforces the deadline, caps the output and drains the pipe without help from the harness.
- Only the process is confined, so it cannot write its own records. Its secrets never reach them.
- Output beyond `LEAST` bytes never takes the last of a disk, which the session's log may need.
"""

import errno
import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

if __package__:
    from harness.primitives.process.masking import HARMLESS, Masker
    from harness.sandbox.linux import adopt_orphans, confine
else:
    sys.path += [here := os.path.dirname(__file__), os.path.join(here, "..", "..", "sandbox")]
    from linux import adopt_orphans, confine  # type: ignore[import-not-found, no-redef]
    from masking import HARMLESS, Masker  # type: ignore[import-not-found, no-redef]

Rules = tuple[list[bytes], list[bytes], list[bytes], bytes, list[bytes], bool, list[bytes]]
"""The arguments of `confine`."""
IGNORED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")
CHUNK = 2**20
"""No pipe holds more than this, so one read empties it."""
TAIL = 2**18
LEAST = 2**16
"""This much of an output is kept even on a disk that is nearly full."""
RESERVE = 2**27
"""Output leaves this much of its disk free, or a quarter of a small disk."""
NOTICE_BYTES = 64
DRAIN_TIMEOUT = 0.1
"""Seconds to wait after the process exits for late output, such as from `> >(tee log)`."""
KILL_TIMEOUT = 5
"""Seconds to wait for a process that survives SIGKILL, such as another user's."""


def attempt(action: Callable[..., object], *arguments: object) -> None:
    """Call `action`, ignoring any `OSError`."""
    with suppress(OSError):
        action(*arguments)


class Output:
    """A file of at most `cap` bytes. Past the cap, or short of room, it ends with the latest output."""

    def __init__(self, path: bytes, cap: int) -> None:
        self.file: int | None = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self.cap, self.total, self.saved = cap, 0, 0
        self.least = min(cap, LEAST)
        self.head, self.tail = bytearray(), bytearray()
        self.due = 0.0

    def add(self, data: bytes) -> None:
        if self.file is None:
            return
        fits, written = data[: max(0, self.cap - self.total)], 0
        with suppress(OSError):
            if fits:
                written = os.write(self.file, fits[: self.room(self.file, len(fits))])
        if written < len(fits):
            self.cap = self.total + written
        self.head += data[: self.least - len(self.head)]
        self.total += len(data)
        self.tail += data[-TAIL:]
        del self.tail[:-TAIL]

    def preview(self, data: bytes) -> None:
        """Show a few bytes that the next `add` overwrites, so that a prompt is not left incomplete."""
        if self.file is not None and 0 < len(data) <= HARMLESS and self.total + HARMLESS < self.cap:
            attempt(os.pwrite, self.file, data, self.total)

    def room(self, file: int, wanted: int) -> int:
        """Return how many of `wanted` more bytes the disk can spare."""
        if self.total + wanted <= self.least or not (disk := os.fstatvfs(file)).f_blocks:
            return wanted
        spare = disk.f_bavail * disk.f_frsize - min(RESERVE, disk.f_blocks * disk.f_frsize // 4)
        return max(0, spare, self.least - self.total)

    def save_head(self) -> None:
        """Write the start of the output, if the disk was full when it came. May raise `OSError`."""
        if self.file is not None and self.cap < len(self.head):
            at = 0
            while at < len(self.head):
                at += os.pwrite(self.file, self.head[at:], at)
            os.ftruncate(self.file, at)
            self.cap, self.saved = at, 0

    def save_tail(self) -> None:
        if self.file is None or self.total <= max(self.cap, self.saved) or self.cap < 2 * NOTICE_BYTES:
            return
        tail = bytes(self.tail[-(self.cap // 2) :])
        head = self.cap - len(tail) - NOTICE_BYTES
        ending = b"\n[%d bytes were not kept]\n%b" % (self.total - head - len(tail), tail)
        attempt(os.pwrite, self.file, ending, head)
        attempt(os.ftruncate, self.file, head + len(ending))
        self.saved, self.due = self.total, time.monotonic() + 0.25

    def close(self) -> None:
        self.save_tail()
        if self.file is not None:
            os.close(self.file)
        self.file = None
        self.head.clear()
        self.tail.clear()


class Supervisor:
    """Runs one process, records its output and status, and terminates it when asked or at the deadline."""

    def __init__(self, directory: bytes, cap: int, grace: float, stdin: bytes, masker: Masker) -> None:
        self.directory, self.grace, self.masker = directory, grace, masker
        os.makedirs(os.path.dirname(directory), 0o700, exist_ok=True)
        os.makedirs(directory, 0o700, exist_ok=True)
        self.alive, self.control = self.fifo(b"/alive"), self.fifo(b"/control")
        self.output = Output(directory + b"/output", cap)
        # Not truncated, since a rival supervisor's process may be reading the same bytes.
        with open(os.open(directory + b"/input", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(stdin)
        self.pipe, self.sink = os.pipe()
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.watched = [self.pipe, self.control, self.signals]
        self.pid = 0
        self.adopts = sys.platform == "linux" and adopt_orphans()
        self.code: int | None = None

    def fifo(self, name: bytes) -> int:
        with suppress(FileExistsError):
            os.mkfifo(self.directory + name, 0o600)
        return os.open(self.directory + name, os.O_RDWR | os.O_NONBLOCK)

    def run(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], rules: Rules, deadline: float
    ) -> None:
        try:
            self.spawn_confined(argv, cwd, env, rules) if rules else self.spawn(argv, cwd, env)
        except (OSError, ValueError) as error:
            self.output.add(str(error).replace(": b'", ": '").encode(errors="replace"))
            return self.report("unstarted", deadline)
        while self.code is None and not self.stop_requested and time.time() < deadline:
            self.step(min(1, deadline - time.time()))
        self.step(0)
        reason = "exited" if self.code is not None else "stopped" if self.stop_requested else "expired"
        if reason != "exited":
            self.terminate_all()
        self.wait(DRAIN_TIMEOUT, lambda: self.pipe not in self.watched)
        if reason == "exited" and self.may_have_descendants() and scan_groups():
            attempt(os.symlink, "running", self.directory + b"/left")
        self.report(reason, deadline)
        while reason == "exited" and not self.stop_requested and self.is_needed():
            self.wait(1, lambda: self.stop_requested)
        return self.terminate_all() if self.stop_requested and reason == "exited" else None

    def spawn(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        os.putenv(b"PATH", env.get(b"PATH", os.defpath))
        os.chdir(cwd)
        self.pid = os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, self.directory + b"/input", os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, self.sink, 1),
                (os.POSIX_SPAWN_DUP2, self.sink, 2),
            ],
            setpgroup=0,
            setsigmask=(),
            setsigdef=[getattr(signal, f"SIG{name}") for name in IGNORED],
        )
        os.close(self.sink)
        os.chdir("/")

    def spawn_confined(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], rules: Rules) -> None:
        errors, report = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                for name in IGNORED:
                    signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                os.dup2(os.open(self.directory + b"/input", os.O_RDONLY), 0)
                os.dup2(self.sink, 1)
                os.dup2(self.sink, 2)
                confine(*rules)
                os.chdir(cwd)  # Only now, or the directory would lie under the new mounts.
                os.execvpe(argv[0], argv, env)
            except Exception as error:
                os.write(report, str(error).encode(errors="replace")[:2000])
            finally:
                os._exit(127)
        os.close(report)
        with open(errors, "rb") as file:
            if problem := file.read():
                raise OSError(problem.decode(errors="replace"))
        self.pid = pid
        os.close(self.sink)

    @property
    def stop_requested(self) -> bool:
        return self.control not in self.watched

    def is_needed(self) -> bool:
        return self.pipe in self.watched or (self.may_have_descendants() and bool(live_groups()))

    def may_have_descendants(self) -> bool:
        """Spares most commands a scan of the machine's processes."""
        return self.reap() or not self.adopts

    def reap(self) -> bool:
        """Collect the children that have exited, and return whether any is left."""
        try:
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if exited[0] == self.pid and self.code is None:
                    self.code = os.waitstatus_to_exitcode(exited[1])
        except ChildProcessError:
            return False
        return True

    def step(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for output, a stop request or the process's exit, and handle it."""
        for ready in select.select(self.watched, [], [], max(0, timeout))[0]:
            data = os.read(ready, CHUNK)
            if ready == self.control or not data:
                self.watched.remove(ready)
            elif ready == self.pipe:
                self.output.add(self.masker.feed(data))
                self.output.preview(self.masker.pending)
        if time.monotonic() >= self.output.due:
            self.output.save_tail()
        self.reap()

    def wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        self.step(0)
        while not done() and (left := end - time.monotonic()) > 0:
            self.step(left)

    def terminate_all(self) -> None:
        """Send SIGTERM to every descendant, and SIGKILL after the grace period."""
        for group in live_groups():
            attempt(os.killpg, group, signal.SIGTERM)
            attempt(os.killpg, group, signal.SIGCONT)
        kill_at, pause = time.monotonic() + self.grace, 0.002
        while (living := live_groups()) and time.monotonic() < kill_at + KILL_TIMEOUT:
            if time.monotonic() >= kill_at:
                for group in living:
                    attempt(os.killpg, group, signal.SIGKILL)
            self.wait(pause := min(2 * pause, 0.1))

    def when_there_is_room(self, action: Callable[[], None], deadline: float) -> None:
        """Call `action`, and again while the disk is full, until the deadline or a stop request."""
        while True:
            try:
                return action()
            except OSError as error:
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not full or self.stop_requested or time.time() >= deadline:
                    return None
            self.wait(0.25, lambda: self.stop_requested)

    def report(self, reason: str, deadline: float) -> None:
        self.output.add(self.masker.finish(cut_short=reason != "exited" or (self.code or 0) < 0))
        self.when_there_is_room(self.output.save_head, deadline)
        self.output.close()
        status = f"{self.code or 0} {reason} {self.output.total}"
        self.when_there_is_room(lambda: os.symlink(status, self.directory + b"/status"), deadline)
        attempt(os.write, self.alive, b".")  # On macOS, closing a FIFO does not wake its readers.
        os.close(self.alive)


def live_groups() -> set[int]:
    """Return the other process groups in this session that have a member which is not a zombie."""
    # One scan can miss a child whose parent forked it and exited during the scan.
    return scan_groups() or scan_groups()


def scan_groups() -> set[int]:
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
    """Serve one request. Closing `harness` signals that the claim is decided.

    A truncated request fails to load, so it starts nothing.
    """
    with harness:
        request = b"".join(iter(lambda: harness.recv(2**16), b""))
        directory, cap, grace, stdin, masks, *process = marshal.loads(request)
        if os.path.lexists(directory + b"/claim"):
            return
        try:
            supervisor = Supervisor(directory, cap, grace, stdin, Masker(masks))
            os.symlink("supervisor", directory + b"/claim")
        except OSError as error:
            harness.sendall(b"%d" % (error.errno or errno.EIO))
            return
    supervisor.run(*process)


def take_request(requests: socket.socket, notify: int) -> socket.socket:
    """Wait for the next socket. If the harness has exited, this raises and the fork server exits too."""
    os.setsid()
    with requests:
        (handle,) = socket.recv_fds(requests, 1, 1)[1]
        requests.sendall(b".")
    attempt(os.write, notify, b".")
    os.close(notify)
    return socket.socket(fileno=handle)


def serve() -> None:
    for name in (*IGNORED, "CHLD"):
        signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    while True:  # Each supervisor is forked in advance, so that no command waits for the fork.
        taken, notify = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                supervise(take_request(requests, notify))
            finally:
                os._exit(0)
        os.close(notify)
        if not os.read(taken, 1):
            return
        os.close(taken)


if __name__ == "__main__":
    serve()
