# SPDX-License-Identifier: BSD-3-Clause
"""Where a test runs: a network namespace with an ordinary user in it, or a private daemon."""

import contextlib
import copy
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import types
from pathlib import Path

import pytest

from support import BUILD, IS_ROOT, TIMEOUT, UROCE, as_user, join, output, started, wait_until

AS_NOBODY = as_user(65534)
# Where the transport runs on a local port, unless a test's 'engine' mark says.
ENGINE = os.environ.get("UROCE_ENGINE", "")

# A script starts its background jobs with these ignored, which our programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        port = getattr(item, "callspec", types.SimpleNamespace(params={})).params.get("link")
        if (({"host", "sandbox"} & {*item.fixturenames} or port == "local")
                and not item.get_closest_marker("engine")):
            item.add_marker(pytest.mark.local)


@pytest.fixture(scope="session")
def installed():
    """A copy of the build, in a directory that any user can read."""
    with tempfile.TemporaryDirectory(prefix="uroce") as name:
        os.chmod(name, 0o755)
        shutil.copy(BUILD / "uroce", name)
        shutil.copy(BUILD / "lib/liburoce.so.0", name)
        for program in (BUILD / "dts").iterdir():
            # Those three are large, and are run from the build directory.
            if program.is_file() and program.stem not in ("senders", "flood", "vectors"):
                shutil.copy(program, name)
        shutil.copytree(BUILD / "apps", Path(name, "apps"), symlinks=True,
                        ignore=shutil.ignore_patterns("*.p"))
        yield Path(name)


@pytest.fixture(scope="session")
def prefix():
    """'meson install' into a temporary directory. `env` makes programs find it there."""
    with tempfile.TemporaryDirectory(prefix="uroce") as name:
        os.chmod(name, 0o755)
        output("meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", name)
        modules = next(Path(name).rglob("pkgconfig"))
        for module in modules.iterdir():
            module.write_text(module.read_text().replace("prefix=", f"prefix={name}"))
        path = next(Path(name).rglob("bin")).parent
        yield types.SimpleNamespace(path=path, lib=modules.parent, env={
            "PATH": f"{path}/bin:/usr/bin:/usr/sbin:/bin:/sbin", "PKG_CONFIG_PATH": str(modules),
            "LD_LIBRARY_PATH": str(modules.parent)})


class Host:
    """A network namespace that stands for one machine. Commands run in it as an ordinary user."""

    def __init__(self, stack, installed, engine=ENGINE):
        self.stack, self.installed = stack, installed
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="uroce")))
        self.home.chmod(0o777)
        self.socket = self.home / "socket"
        self.env = {"PATH": f"{installed}:/usr/bin:/usr/sbin:/bin:/sbin", "HOME": str(self.home),
                    "TMPDIR": str(self.home), "UROCE_SOCKET": str(self.socket),
                    "UROCE_ENGINE": engine}
        holder = stack.enter_context(started("unshare", "-n" if IS_ROOT else "-rn", "sh", "-c",
                                             "echo; exec sleep 3600"))
        assert holder.stdout.readline() == b"\n"
        self.pid = holder.pid
        self.enter = ["nsenter", "-n", "-t", str(holder.pid)] + (
            [] if IS_ROOT else ["-U", "--preserve-credentials"])
        self.user = AS_NOBODY if IS_ROOT else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
        output(*self.enter, "sh", "-ec", "ip link set lo up; ip link add d0 type veth peer d1;"
               "ip address add 192.0.2.1/24 dev d0; ip link set d0 up; ip link set d1 up",
               env=self.env)
        # A daemon that 'uroce run' started is not our child, so wait for it to end by itself.
        stack.callback(wait_until, lambda: not self.is_served())

    def is_served(self):
        return str(self.socket) in output(*self.enter, "cat", "/proc/net/unix")

    def start(self, command, wrapper=(), user=None, **env):
        return self.stack.enter_context(started(
            *self.enter, *wrapper, *(self.user if user is None else user), *shlex.split(command),
            cwd=self.home, env={**self.env, **env}))

    @contextlib.contextmanager
    def scope(self):
        """Ends the processes that were started in this block, without waiting for the test."""
        outer = self.stack
        with contextlib.ExitStack() as self.stack:
            yield
        self.stack = outer

    @staticmethod
    def finish(process, status=0):
        text, errors = process.communicate(timeout=TIMEOUT)
        assert process.returncode == status, (text + errors).decode()[-2000:]
        return text.decode() + errors.decode()

    def run(self, command, status=0, **options):
        return self.finish(self.start(command, **options), status)

    def job(self, command, **options):
        """Runs a command under 'uroce run'. The programs of dts/programs make their own checks."""
        return self.run(f"uroce run -- {command}", **options)

    def sibling(self):
        """A Host in the same namespace, but with its own socket, for a second daemon."""
        other = copy.copy(self)
        other.socket = self.home / "beside"
        other.env = {**self.env, "UROCE_SOCKET": str(other.socket)}
        return other

    def serve(self, options="", **env):
        daemon = self.start(f"uroce serve {options}", **env)
        daemon.banner = daemon.stderr.readline().decode()
        assert "uroce0 is on" in daemon.banner, daemon.banner
        return daemon

    def sh(self, script):
        """Runs a script as the namespace's root."""
        return output(*self.enter, "sh", "-ec", script, env=self.env)

    def counters(self):
        rows = map(str.split, self.run("uroce run -- client counters").splitlines())
        return {name: int(value) for name, value in rows}

    def stat(self, options=""):
        return json.loads(self.run(f"uroce stat --json --interval 0.001 {options}"))

    def packets(self):
        return self.counters()["rx_packets"]

    def wait_for_listener(self, server):
        """Waits until the server has started and gone to sleep, so is waiting for a client."""
        def is_busy():
            for path in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    name, _, rest = (path / "stat").read_text().rpartition(")")
                    state, _, _, session = rest.split()[:4]
                    if int(session) == server.pid and (state in "RD" or name.endswith("(uroce")):
                        return True
            return False

        quiet, give_up = 0, time.monotonic() + TIMEOUT
        while quiet < 25:
            assert time.monotonic() < give_up
            assert server.poll() is None, server.stderr.read()
            quiet = 0 if is_busy() else quiet + 1
            time.sleep(0.005)

    def pair(self, server_command, client_command, **env):
        """Runs both under uroce, and returns their output and the packets between them."""
        before = self.packets()
        server = self.start(f"uroce run -- {server_command}", **env)
        self.wait_for_listener(server)
        text = self.run(f"uroce run -- {client_command}", **env) + self.finish(server)
        return text, self.packets() - before

    @staticmethod
    def stop(daemon):
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(TIMEOUT) == 0


@pytest.fixture
def host(installed, request):
    if subprocess.run(["unshare", "-n" if IS_ROOT else "-rn", "true"]).returncode != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "this user may make no network namespace. On Ubuntu:"
            " sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    with contextlib.ExitStack() as stack:
        mark = request.node.get_closest_marker("engine")
        yield Host(stack, installed, mark.args[0] if mark else ENGINE)


@pytest.fixture
def served(host):
    """A host with a daemon, which must survive the test and then exit cleanly."""
    daemon = host.serve()
    yield host
    host.stop(daemon)


@pytest.fixture(scope="session")
def operator_host(installed):
    """Makes a host on which commands run as root, as a real port needs."""
    if not IS_ROOT:
        pytest.skip("only root can load an XDP program")

    def make(stack):
        host = Host(stack, installed)
        host.user = []
        return host
    return make


@pytest.fixture
def hosts(operator_host):
    with contextlib.ExitStack() as stack:
        near, far = operator_host(stack), operator_host(stack)
        join(near, far, "wire", 0)
        yield near, far


@pytest.fixture
def link(request):
    """Two hosts and their daemons, on the kind of port that the parameter names."""
    if request.param == "af_packet":
        near, far = request.getfixturevalue("hosts")
        daemons = [host.serve("--port af_packet:wire") for host in (near, far)]
    elif request.param == "memif":
        near = request.getfixturevalue("host")
        far = near.sibling()
        daemons = [host.serve(f"--port memif:link --ip 10.0.0.{number}/24")
                   for number, host in enumerate([near, far], 1)]
    else:
        near = far = request.getfixturevalue("host")
        daemons = [near.serve()]
    wait_until(lambda: all("PORT_ACTIVE" in host.job("ibv_devinfo") for host in (near, far)))
    return types.SimpleNamespace(near=near, far=far, daemons=daemons)


class Sandbox:
    """Runs commands with a socket of their own, so that they share one private daemon."""

    def __init__(self, stack, home):
        self.stack, self.env = stack, {**os.environ, "UROCE_SOCKET": str(home / "socket")}

    def start(self, command):
        process = self.stack.enter_context(started(UROCE, *command.split(), env=self.env))
        assert b"on port" in (line := process.stderr.readline()), line
        return process

    def kv(self, *words, status=0, input=b""):
        done = subprocess.run([UROCE, "kv", *words], input=input, capture_output=True,
                              env=self.env, timeout=TIMEOUT)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr.decode()

    @staticmethod
    def stop(server):
        server.terminate()
        text, errors = server.communicate(timeout=TIMEOUT)
        assert server.returncode == 0, errors
        return json.loads(text)


@pytest.fixture
def sandbox(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Sandbox(stack, tmp_path_factory.mktemp("sandbox"))
