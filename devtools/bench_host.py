# SPDX-License-Identifier: BSD-3-Clause
"""A store on a passive host. A daemon stands in for the host's RNIC, and serves the client too."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterator

UROCE = Path(__file__).resolve().parent.parent / "build/uroce"


@contextlib.contextmanager
def service(command: str, env: dict[str, str]) -> Iterator[int]:
    """Yields its process id, once it has said that it is ready."""
    with subprocess.Popen([UROCE, *command.split()], env=env, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr is not None and b"on port" in process.stderr.readline()
            yield process.pid
        finally:
            process.terminate()


def cpu_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def run(options: str) -> tuple[dict[str, Any], dict[str, int]]:
    """The result of 'uroce kv bench', and each process's CPU time in nanoseconds."""
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "UROCE_SOCKET": f"{home}/socket"}
        port = f"--port memif:host{os.getpid()}"
        command = [str(UROCE), "kv", "bench", "--connect", "198.18.0.2", "--json"]
        with (service(f"serve {port} --ip 198.18.0.1", env) as nic,
              service("kv host", env) as host,
              service(f"kv serve {port} --ip 198.18.0.2 --host 198.18.0.1", env) as server):
            pids = {"host": host, "its NIC": nic, "server": server}
            # A first run, so that the host's work of accepting the server is not measured.
            subprocess.run([*command, "--keys", "1", "--seconds", "0.5"], env=env, check=True,
                           stdout=subprocess.DEVNULL)
            before = {name: cpu_ns(pid) for name, pid in pids.items()}
            result = json.loads(subprocess.check_output([*command, *options.split()], env=env))
            return result, {name: cpu_ns(pid) - before[name] for name, pid in pids.items()}


def main() -> None:
    for options in "--batch 1", "--batch 10", "--batch 10 --workload a":
        result, times = run(f"{options} --seconds 3")
        print(f"{options:24} {result['records_per_s']:9.0f} records/s; CPU time, loading included:",
              ", ".join(f"{name} {ns / 1e9:.3f} s" for name, ns in times.items()))


if __name__ == "__main__":
    main()
