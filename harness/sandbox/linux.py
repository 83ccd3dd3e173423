"""Confines the calling process on Linux. A supervisor's child calls this just before it becomes the command.

The fork server loads this file by its path, so it imports nothing from this package.

Landlock only grants, so it cannot protect a directory inside a writable one, and older versions leave UDP
open. Namespaces do both, and are entered only when needed, since many containers forbid them.
"""

import ctypes
import fcntl
import os
import socket
import stat
import struct
from contextlib import suppress

MIN_ABI = 3
"""Linux 6.2. Before it, Landlock lets any file be truncated."""

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _MOUNT_SETATTR = 444, 445, 446, 442
_WRITES = 1 << 1 | sum(1 << bit for bit in range(4, 15))
_READ_FILE = 1 << 2
_FILE_WRITES = 1 << 1 | 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_AT_CWD, _AT_RECURSIVE = -100, 0x8000
_DROP_CAPABILITY, _NO_NEW_PRIVILEGES, _SYS_ADMIN = 24, 38, 21
_SET_INTERFACE_FLAGS = 0x8914
_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)


def confine(
    writable: list[bytes],
    pinned: list[bytes],
    read_only: list[bytes],
    hidden: bytes,
    shown: list[bytes],
    network: bool,
    readable: list[bytes],
) -> None:
    """Confine this process and its future children for good.

    Args:
        writable: The directories and files that may be written.
        pinned: Directories among those that cannot be renamed.
        read_only: Directories among those that cannot be written.
        hidden: A directory to make empty, if any. A read-only mount would leave its FIFOs writable.
        shown: Files that stay readable in `hidden`, relative to it.
        network: Whether the process keeps the machine's network, or has only a loopback of its own.
        readable: If there are any, only files in these and in `writable` can be read. Names stay visible.

    Raises:
        OSError: The kernel lacks or forbids a feature.
    """
    if (abi := _call("Landlock", "syscall", _CREATE_RULESET, None, 0, 1)) < MIN_ABI:
        raise OSError(f"Landlock has version {abi}, and {MIN_ABI} (Linux 6.2) is needed")
    if read_only or not network:
        _unshare(_NEW_MOUNTS * bool(read_only) | _NEW_NETWORK * (not network))
        if read_only:
            _protect(pinned, read_only, hidden, shown)
        if not network:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
        _call("dropping a capability", "prctl", _DROP_CAPABILITY, _SYS_ADMIN, 0, 0, 0)
    reads = _READ_FILE * bool(readable)
    rules = _call("Landlock", "syscall", _CREATE_RULESET, struct.pack("Q", _WRITES | reads), 8, 0)
    for path in readable:
        with suppress(OSError):  # It has gone, or takes no rule, and so stays unreadable.
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            _grant(rules, handle, reads)
    for path in writable:
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            continue
        access = _WRITES & ~_MAKE_DEVICE if stat.S_ISDIR(os.fstat(handle).st_mode) else _FILE_WRITES
        _grant(rules, handle, access | reads)
    _call("giving up privileges", "prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("Landlock", "syscall", _RESTRICT_SELF, rules, 0)


def adopt_orphans() -> bool:
    """Become the parent of each descendant that loses its own. Returns whether the kernel allows that."""
    with suppress(OSError):
        return not _call("adopting orphans", "prctl", _CHILD_SUBREAPER, 1, 0, 0, 0)
    return False


def _grant(rules: int, handle: int, access: int) -> None:
    try:
        _call("Landlock", "syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", access, handle), 0)
    finally:
        os.close(handle)


def _unshare(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(flags):  # Only root can do without a user namespace.
        _call("making a namespace", "unshare", flags | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb") as file:
                file.write(text.encode())


def _protect(pinned: list[bytes], read_only: list[bytes], hidden: bytes, shown: list[bytes]) -> None:
    _mount(None, b"/", _RECURSIVE | _SLAVE)  # No mount made here may reach the rest of the machine.
    for path in (*pinned, *read_only):
        _mount(path, path, _BIND | _RECURSIVE)
    if hidden:
        covered = os.open(hidden, os.O_PATH)
        _mount(b"tmpfs", hidden, 0, b"tmpfs")
        for name in shown:
            os.makedirs(os.path.dirname(path := hidden + b"/" + name), exist_ok=True)
            os.close(os.open(path, os.O_CREAT, 0o600))
            _mount(b"/proc/self/fd/%d/%b" % (covered, name), path, _BIND)
    for path in read_only:
        attributes = struct.pack("4Q", 1, 0, 0, 0)
        _call(
            "making a mount read-only",
            "syscall",
            _MOUNT_SETATTR,
            _AT_CWD,
            path,
            _AT_RECURSIVE,
            attributes,
            32,
        )


def _mount(source: bytes | None, target: bytes, flags: int, kind: bytes | None = None) -> None:
    _call("mounting", "mount", source, target, kind, flags, None)


def _call(what: str, function: str, *arguments: int | bytes | None) -> int:
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(_libc, function)(*widened))) < 0:
        raise OSError(f"{what} failed: {os.strerror(ctypes.get_errno())}")
    return result
