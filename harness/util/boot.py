"""Tells one run of the machine from the next."""

import hashlib
import subprocess
import sys
from functools import cache
from pathlib import Path


@cache
def boot_id() -> str:
    if sys.platform == "darwin":
        boot = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], capture_output=True).stdout
    else:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return hashlib.sha256(boot).hexdigest()[:8]
