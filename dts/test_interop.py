# SPDX-License-Identifier: BSD-3-Clause
"""uroce against a stack that knows nothing of it. UROCE_PEER names the peer's description."""

import configparser
import contextlib
import json
import os
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import guest
from support import ROOT, output, started, wait_until

pytestmark = pytest.mark.interop
smoke = pytest.mark.smoke

NETWORKS = ["ipv4", "ipv6", "vlan"]
PERFTEST_PORT = 18515


def read_peer(path):
    parser = configparser.ConfigParser(inline_comment_prefixes="#")
    assert parser.read(path, "utf-8-sig"), f"cannot read {path}"
    return parser


DESCRIPTION = read_peer(os.environ.get("UROCE_PEER", ROOT / "dts/peers/qemu.ini"))
PEER, OURS = DESCRIPTION["peer"], DESCRIPTION["uroce"]
IS_GUEST = "ssh" not in PEER
guest_only = pytest.mark.skipif(not IS_GUEST, reason="needs the QEMU peer")


def bare(address):
    return re.split("[/,]", address)[0]


class End:
    """One stack: how to run an RDMA program on it, and its addresses."""

    def __init__(self, machine, section, runner="", device="uroce0"):
        self.machine, self.runner, self.device = machine, runner, device
        self.addresses = {name: bare(section[name]) for name in NETWORKS if name in section}

    def start(self, command, options=""):
        runner = self.runner.replace("--", f"{options} --")
        return self.machine.start(f"timeout 200 {runner} {command}")

    def gid_index(self, network):
        text = self.machine.finish(self.start(f"ibv_devinfo -v -d {self.device}"))
        address = self.addresses[network]
        return re.search(rf"GID\[ *(\d+)\]:\s+(::ffff:)?{address}, RoCE v2", text)[1]

    def wait_for(self, process, program):
        """Waits until the server has started and gone to sleep, so is waiting for a client."""
        watcher = self.machine.start(f"""quiet=0; for try in $(seq 1000); do
            case "$(cat /proc/$(pidof -s {program})/task/*/stat 2>&-)" in
                *") "[RD]*|"") quiet=0;; *) quiet=$((quiet + 1));; esac
            [ $quiet -lt 3 ] || exit 0; sleep 0.03; done; exit 1""")
        wait_until(lambda: watcher.poll() is not None or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        self.machine.finish(watcher)


def meet(server, client, server_command, client_command, options=""):
    process = server.start(server_command, options)
    server.wait_for(process, server_command.split()[0])
    return (client.machine.finish(client.start(client_command, options)),
            server.machine.finish(process))


def install_exchange(machine):
    """Builds the test program on a peer that does not share our files."""
    directory = machine.run("mktemp -d").strip()
    source = (ROOT / "dts/programs/exchange.c").read_text()
    machine.run(f"cc -O1 -x c -o {directory}/exchange - -lrdmacm -libverbs <<'END.'\n{source}END.")
    machine.prefix += f"\nPATH={directory}:$PATH"
    machine.stack.callback(machine.run, f"rm -r {directory}")


def reach_by_ssh(stack, enter, ssh):
    machine = guest.Machine(stack, [*enter, *shlex.split(ssh), "sh"], PEER.get("setup", ""))
    install_exchange(machine)
    return machine


@pytest.fixture(scope="module")
def lab(operator_host):
    with contextlib.ExitStack() as stack:
        host = operator_host(stack)
        if not IS_GUEST:
            # A real peer is on this machine's own network.
            host.enter = []
            machine = reach_by_ssh(stack, [], PEER["ssh"])
        else:
            machine = guest.boot(stack, host, 0, "-device virtio-net-pci,netdev=wire,romfile=,"
                                 "addr=3,mac=02:00:00:00:00:02,csum=off,guest_csum=off")
            vlan = OURS["vlan"].partition("vlan=")[2]
            machine.run(f"""set -e; ip link set eth1 mtu 4200 up
                ip link add link eth1 name tagged up type vlan id {vlan}
                ip address add {PEER['ipv4']} dev eth1; ip address add {PEER['vlan']} dev tagged
                ip address add {PEER['ipv6']} dev eth1 nodad
                rdma link add {PEER['device']} type rxe netdev eth1""")
            host.sh(f"ip link set wire0 mtu 4200; ip address add {OURS['ipv4']} dev wire0;"
                    f"ip address add {OURS['ipv6']} dev wire0 nodad")
        here = guest.Machine(stack, [*host.enter, "env", "-i", *map("=".join, host.env.items()),
                                     "sh"])
        yield SimpleNamespace(host=host, here=here, peer=End(machine, PEER, "", PEER["device"]))


def options_for(section):
    return " ".join(f"--ip {section[name]}" for name in NETWORKS if name in section)


@contextlib.contextmanager
def on_port(lab, port):
    daemon = lab.host.serve(f"--port {port} {options_for(OURS)} {OURS.get('options', '')}")
    yield End(lab.here, OURS, "uroce run --")
    lab.host.stop(daemon)


@contextlib.contextmanager
def in_second_guest(lab):
    """On an emulated e1000e behind an emulated IOMMU, bridged to the peer."""
    port = "pci:0000:00:03.0"
    section = {"ipv4": "10.77.0.3/24", "ipv6": "fd77::3/64", "vlan": "10.77.7.3/24,vlan=7"}
    with contextlib.ExitStack() as stack:
        machine = guest.boot(stack, lab.host, 1, "-device intel-iommu,intremap=on",
                             "-device e1000e,netdev=wire,romfile=,addr=3,mac=02:00:00:00:00:03")
        stack.callback(lab.host.sh, "for link in bridge wire1 command1; do ip link del $link; done")
        lab.host.sh("ip link add bridge up type bridge mcast_snooping 0;"
                    "ip link set wire1 mtu 4200 master bridge; ip link set wire0 master bridge")
        machine.prefix += "; export UROCE_SOCKET=/run/socket"
        serve = f"uroce serve --port {port} {options_for(section)} --link-mtu 4192 --pfc on"
        machine.run("ip link set eth1 up; ip route add default dev eth1")
        advice = machine.run(f"uroce doctor --port {port}", 1)
        assert re.search("WARNING: eth1 carries the default route.*--bind vfio-pci", advice, re.S)
        assert "is bound to e1000e, not vfio-pci" in machine.run(serve, 1)
        machine.run("cd /sys/bus/pci; echo vfio-pci > devices/0000:00:03.0/driver_override;"
                    "for to in drivers/e1000e/unbind drivers_probe; do\n"
                    "echo 0000:00:03.0 > $to; done")
        machine.run(machine.run(serve, 1).partition("are needed: ")[2])
        assert "failed" not in machine.run(f"uroce doctor --port {port}")
        daemon = machine.start(f"{serve} & echo $! > pid; wait $!")
        assert b"its MTU is 4096" in (line := daemon.stdout.readline()), line
        assert b"cannot set PFC" in daemon.stdout.readline()
        yield End(machine, section, "uroce run --")
        machine.run("kill $(cat pid)")
        machine.finish(daemon)


PORTS = OURS["ports"].split() + ["vfio"] * IS_GUEST


@pytest.fixture(scope="module", params=PORTS)
def ours(lab, request):
    with in_second_guest(lab) if request.param == "vfio" else on_port(lab, request.param) as end:
        yield end


@pytest.fixture(params=["client", "server"])
def ends(lab, ours, request):
    """The server and then the client."""
    return (lab.peer, ours) if request.param == "client" else (ours, lab.peer)


def address_of(end, network):
    if network not in PEER or network not in OURS:
        pytest.skip(f"the peer's description has no {network}")
    return end.addresses[network]


def exchange(ends, scenario, network="ipv4", options=""):
    exchange.port += 1
    texts = meet(*ends, f"exchange {exchange.port}",
                 f"exchange {exchange.port} {address_of(ends[0], network)} {scenario}", options)
    assert all("verified" in text for text in texts)


exchange.port = 7000


def counter(end, name):
    text = end.machine.finish(end.start("client counters"))
    return int(re.search(rf"^{name} (\d+)", text, re.M)[1])


@pytest.mark.parametrize("network", [pytest.param("ipv4", marks=smoke), "ipv6", "vlan"])
def test_every_rc_operation_at_every_awkward_length(ends, network):
    exchange(ends, "lengths 2", network)


@smoke
def test_the_same_under_loss_each_way(ends, ours):
    before = counter(ours, "retransmits")
    exchange(ends, "lengths 2", options="--loss 1%")
    assert counter(ours, "retransmits") > before


@pytest.mark.parametrize("scenario", ["reject", "bad-key", "rnr-exceeded"])
@smoke
def test_refusals(ends, scenario):
    exchange(ends, scenario)


def test_a_receive_that_is_posted_late(ends, ours):
    name = "out_of_buffer" if ends[0] is ours else "rnr_nak_retry_err"
    before = counter(ours, name)
    exchange(ends, "rnr")
    assert counter(ours, name) > before


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("service", ["rc", "uc", "ud"])
def test_pingpong(ends, service, network):
    address_of(ends[0], network)
    server, client = [f"ibv_{service}_pingpong -d {end.device} -g {end.gid_index(network)}"
                      " -c -e -n 50 -s 1000" for end in ends]
    for text in meet(*ends, server, f"{client} {ends[0].addresses['ipv4']}"):
        assert "50 iters" in text and "invalid data" not in text


@pytest.mark.parametrize("network", ["ipv4", pytest.param("ipv6", marks=smoke),
                                     pytest.param("vlan", marks=smoke)])
def test_rping(ends, network):
    command = f"rping -V -v -C 10 -S 5000 -a {address_of(ends[0], network)}"
    assert meet(*ends, f"{command} -s", f"{command} -c")[0].count("ping data: rdma-ping-") == 10


@pytest.mark.parametrize("network", NETWORKS)
def test_udaddy(ends, network):
    address = address_of(ends[0], network)
    for text in meet(*ends, f"udaddy -b {address}", f"udaddy -s {address}"):
        assert "data transfers complete" in text


@pytest.mark.parametrize("program", [pytest.param("rstream", marks=smoke), "riostream"])
@pytest.mark.parametrize("size", [1, 300001])
def test_rsockets(ends, ours, program, size):
    command, before = f"{program} -T b -T v -S {size} -C 5 -I 2", counter(ours, "rx_packets")
    address = ends[0].addresses["ipv4"]
    for text in meet(*ends, f"{command} -b {address}", f"{command} -s {address}"):
        assert "custom" in text and "fail" not in text
    assert counter(ours, "rx_packets") - before >= 10 * -(-size // 4096)


@guest_only
@smoke
def test_one_program_uses_both_our_device_and_the_kernels(lab):
    text = lab.peer.machine.run(
        "UROCE_SOCKET=/run/both uroce run --expect-traffic -- sh -ec '"
        f"features two-devices 0,{lab.peer.gid_index('ipv4')}; ls /sys/class/infiniband;"
        " cat /sys/class/infiniband/*/ports/1/link_layer'")
    assert text.split() == ["uroce0", "rxe0", "rxe0", "uroce0", "Ethernet", "Ethernet"]


def perftest(ends, program, iterations, options=""):
    server, client = [f"{program} -F -n {iterations} -d {end.device} -x {end.gid_index('ipv4')}"
                      for end in ends]
    text, _ = meet(*ends, server, f"{client} {ends[0].addresses['ipv4']}", options)
    assert re.search(rf"^ \d+ +{iterations} ", text, re.M)


@pytest.mark.parametrize("options", ["", "--loss 1%"])
@pytest.mark.parametrize("program", [
    *[f"ib_{operation}_{kind} -s 9000" for operation in ["send", "write", "read"]
      for kind in ["bw", "lat"]],
    *[f"ib_atomic_{kind} -A {operation}" for operation in ["FETCH_AND_ADD", "CMP_AND_SWAP"]
      for kind in ["bw", "lat"]]])
def test_perftest(ends, program, options):
    perftest(ends, f"{program} -m 1024", 100, options)


@guest_only
@pytest.mark.parametrize("operation", ["write", "read"])
def test_swift_shares_a_bottleneck_towards_the_peer(lab, operation):
    """Prints the two rates. The peer is emulated, so the link is slow and every time is long."""
    with contextlib.ExitStack() as stack:
        for number in range(2):
            lab.host.sh(f"ip link add end{number} up type veth peer name to{number};"
                        f"ip link set to{number} up")
            stack.callback(lab.host.sh, f"ip link del end{number}")
        stack.enter_context(lab.host.scope())
        switch = lab.host.start("uroce switch --port af_packet:wire0 --port af_packet:to0"
                                " --port af_packet:to1 --gbps 0.01 --json")
        switch.stderr.readline()
        clients = []
        for number in range(2):
            socket = {"UROCE_SOCKET": str(lab.host.home / f"swift{number}")}
            lab.host.serve(f"--port af_packet:end{number} --ip 10.77.0.{10 + number}/24"
                           " --cc swift --swift_base_us 20000 --swift_range_us 200000"
                           " --swift_step 2048 --early_retry 0", **socket)
            command = (f"ib_{operation}_bw -F -D 28 -f 8 -m 1024 -s 32768 -t 8 -u 20"
                       f" -p {18600 + number}")
            device = f"-d {lab.peer.device} -x {lab.peer.gid_index('ipv4')}"
            server = lab.peer.start(f"{command} {device}")
            lab.peer.wait_for(server, command.split()[0])
            clients.append((command, socket))
        address = lab.peer.addresses["ipv4"]
        runs = [lab.host.start(f"uroce run -- {command} -x 0 {address}", **socket)
                for command, socket in clients]
        rates = [float(re.search(r"^ 32768 +\d+ +\S+ +(\S+)", lab.host.finish(run), re.M)[1])
                 for run in runs]
        switch.terminate()
        counters = json.loads(lab.host.finish(switch))
    print("MB/s:", rates, counters)
    assert min(rates) > 0 and counters["marks"] == 0 and counters["drops"] == 0


@pytest.mark.parametrize("depth", [1, 3, 5, 16])
def test_read_depths(ends, ours, depth):
    """Soft-RoCE rounds its depth up to a power of two, and sends that many READs at once."""
    before = counter(ours, "refused_requests")
    perftest(ends, f"ib_read_bw -o {depth} -s 4096 -m 1024", 500)
    assert counter(ours, "refused_requests") == before


@contextlib.contextmanager
def service(end, command):
    process = end.start(f"sh -c 'echo $$; exec uroce {command}'")
    pid = int(process.stdout.readline())
    assert b" on port " in (line := process.stdout.readline()), line
    yield
    end.machine.run(f"kill {pid}")
    end.machine.finish(process)


def kv(end, command):
    return end.machine.finish(end.start(f"uroce kv {command}"))


def use_store(end, options, modes):
    for mode in modes:
        for sizes in "--keys 50 --batch 5 --inflight 4", "--keys 2 --size 200k --inflight 1":
            result = json.loads(kv(end, f"bench {options} --mode {mode} {sizes} --workload a"
                                        " --seconds 0.3 --timeout 60 --json"))
            assert result["verified"] is True and result["records"] > 0


@guest_only
@pytest.mark.parametrize("transport", [pytest.param("ud", marks=smoke),
                                       pytest.param("rc", marks=smoke), "write"])
def test_a_client_on_the_peers_libibverbs_uses_our_store(lab, ours, transport):
    where = f"--device {lab.peer.device} --connect {ours.addresses['ipv4']} --transport {transport}"
    with service(ours, "kv serve --keys 1000 --memory 16m --lease 60"):
        kv(lab.peer, f"put greeting hello {where}")
        assert kv(ours, f"get greeting --connect {ours.addresses['ipv4']}") == "hello"
        use_store(lab.peer, where, ["rpc", "read"] if transport == "rc" else ["rpc"])


@guest_only
def test_a_host_on_the_peers_libibverbs_holds_our_values(lab, ours):
    with (service(lab.peer, f"kv host --device {lab.peer.device} --memory 16m"),
          service(ours, f"kv serve --keys 1000 --host {lab.peer.addresses['ipv6']}")):
        use_store(ours, f"--connect {ours.addresses['ipv4']}", ["rpc"])


@guest_only
def test_the_server_runs_on_the_peers_libibverbs_too(lab, ours):
    with service(lab.peer, f"kv serve --device {lab.peer.device} --keys 1000 --memory 16m"):
        use_store(ours, f"--connect {lab.peer.addresses['ipv4']}", ["rpc", "read"])


def transact(end, options):
    text = end.machine.finish(end.start(
        f"uroce txn {options} --workload tpcc --warehouses 2 --scale 0.01 --orders 9000 --json"))
    result = json.loads(text[text.index("{"):])  # after the progress of a slow load
    return result["commits"], result["consistent"]


@guest_only
@pytest.mark.parametrize("protocol", ["farm", pytest.param("ford", marks=smoke), "mixed"])
def test_a_client_on_the_peers_libibverbs_runs_transactions(lab, ours, protocol):
    nodes = f"--connect {ours.addresses['ipv4']} --nodes 2 --replicas 2"
    with service(ours, "txn serve --nodes 2 --workers 4 --lease 60"):
        transact(ours, f"{nodes} --only load")
        assert transact(lab.peer, f"{nodes} --only run --device {lab.peer.device} --inflight 3"
                                  f" --protocol {protocol}")[0] > 0
        assert transact(ours, f"{nodes} --only check")[1] is True


@guest_only
def test_a_memory_node_runs_on_the_peers_libibverbs_too(lab, ours):
    with service(lab.peer, f"txn serve --device {lab.peer.device} --workers 2 --lease 60"):
        commits, consistent = transact(
            ours, f"--connect {lab.peer.addresses['ipv4']} --protocol mixed --inflight 3")
        assert commits > 0 and consistent is True


@smoke
def test_ping(lab, ours):
    for address in ours.addresses.values():
        lab.peer.machine.run(f"ping -c 1 -w 20 -s 1000 {address}")


@guest_only
@smoke
def test_a_peer_that_is_reached_by_ssh(lab, ours):
    home, machine = lab.host.home, lab.peer.machine
    if not (home / "key").exists():
        output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "key")
        machine.run(f"""set -e; mkdir -p home/.ssh; dropbearkey -t ed25519 -f host_key
            echo {(home / 'key.pub').read_text().strip()} > home/.ssh/authorized_keys
            unshare -m sh -c 'mount --bind home ~root
                dropbear -s -r /run/host_key -p {machine.address}:22 >/dev/null 2>&1'""")
        wait_until(lambda: ":22 " in machine.run("ss -ltn"))
        ssh = (f"ssh -F /dev/null -i {home}/key -S {home}/ssh -o UserKnownHostsFile={home}/known"
               f" -o StrictHostKeyChecking=accept-new root@{machine.address}")
        machine.stack.enter_context(started(*lab.host.enter, *ssh.split(), "-M", "-N"))
        wait_until((home / "ssh").exists)
        shell = reach_by_ssh(machine.stack, lab.host.enter, f"{ssh} env TMPDIR=/run")
        lab.by_ssh = End(shell, PEER)
    assert Path(lab.by_ssh.machine.run("command -v exchange")).parent.parent == Path("/run")
    exchange((lab.by_ssh, ours), "lengths 1")
