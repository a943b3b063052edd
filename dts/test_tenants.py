# SPDX-License-Identifier: BSD-3-Clause
"""A daemon with several devices, and tenants and classes on one port."""

import copy
import json
import re
import signal
import sys

import pytest

from support import TIMEOUT, Load, read_line, tshark, wait_until
from test_json_keys import check

pytestmark = pytest.mark.engine("")

TWO_TENANTS = """\ufeff[Tenant blue]\r
IP = 192.0.2.11/24   # its own\r
weight = 2\r
max_qps = 5\r
[serve]\r
qos-class = 1,weight=3,gbps=5\r
qos-class = 6, strict\r
[tenant red ]\r
ip = "192.0.2.12/24"\r
socket = red\r
gbps = 1\r
"""


def tenant(host, name):
    """The same host, as that tenant's programs see it."""
    view = copy.copy(host)
    view.env = {**host.env, "UROCE_SOCKET": f"{host.socket}.{name}"}
    return view


def serve(host):
    server = host.start("uroce run -- failover serve")
    assert read_line(server) == "listening"
    return server


def test_each_port_is_a_device_and_the_connection_manager_picks_by_route(host):
    far = host.sibling()
    daemons = [end.serve(f"--port memif:a --ip 10.0.0.{number}/24 --port local"
                         f" --port shm:b --ip 10.0.1.{number}/24")
               for number, end in enumerate([host, far], 1)]
    assert b"uroce1 is on port local" in daemons[0].stderr.readline()
    wait_until(lambda: all(end.stat(f"--device uroce{number}")["port"]["link_up"]
                           for end in (host, far) for number in (0, 2)))
    assert host.job("ls /sys/class/infiniband").split() == ["uroce0", "uroce1", "uroce2"]
    server, own = serve(far), serve(host)
    for address, device, listener in [
            ("10.0.1.2", "uroce2", server), ("10.0.0.2", "uroce0", server),
            ("127.0.0.1", "uroce1", own), ("10.0.1.1", "uroce2", own)]:
        assert host.job(f"failover use {address}") == f"using {address} on {device}\nsuccess\n"
        assert read_line(listener) == f"accepted on {device}"
    assert host.stat("--device uroce2")["device"] == "uroce2"
    assert "there is no uroce3" in host.run("uroce stat --device uroce3", 1)
    for daemon in daemons:
        host.stop(daemon)


@pytest.mark.parametrize("flags, ports", [
    ("", ["memif:b 10.0.0.1/24", "shm:c 10.0.1.1/24"]),
    ("--port shm:d", ["shm:d 10.0.0.1/24"]),
    ("--ip 10.9.0.1/8", ["memif:b 10.9.0.1/8", "shm:c 10.0.1.1/24"]),
    ("--port shm:d --port shm:e --port shm:f --ip 10.0.2.1/24",
     ["shm:d 10.0.0.1/24", "shm:e 10.0.1.1/24", "shm:f 10.0.2.1/24"]),
])
def test_flags_override_the_files_ports(host, flags, ports):
    (host.home / "a.ini").write_text("[serve]\nport = memif:a\nport = memif:b\nip = 10.0.0.1/24\n"
                                     "[uroce1]\nport = shm:c\nip = 10.0.1.1/24\n")
    daemon = host.start(f"uroce serve --config a.ini {flags} --exit-when-idle")
    found = re.findall(r"is on port (\S+), as (\S+);", host.finish(daemon))
    assert [" ".join(port) for port in found] == ports


@pytest.mark.parametrize("flags, text, status, words", [
    ("--port shm:a --ip 10.0.0.1 --port shm:b --ip 10.0.0.1", "", 2, "both have the address"),
    ("--port local " * 9, "", 2, "at most 8 ports"),
    ("--port local --port local --lcores 0", "", 2, "each port needs an lcore"),
    ("", "[uroce2]\nport = local", 2, "uroce1 has no port"),
    ("", "[uroce1]\ndscp = 3", 2, "a.ini:2: 'dscp' is not a key"),
    ("", "[tenant a]", 2, "needs an address"),
    ("", "[tenants a]\nip = 10.0.0.1", 2,
     "a.ini:1: [tenants a] is not a section: use [tenant NAME]"),
    ("", "[tenant a b]\nip = 10.0.0.1", 2, "a.ini:1: a tenant's name"),
    ("", "[tenant a]\nip = 10.0.0.1\n[tenant b]\nip = 10.0.0.1", 1,
     "tenant b: 10.0.0.1 is already the address of the tenant a"),
    ("", "[tenant a]\nip = 10.0.0.1\ndevice = uroce1", 1, "no uroce1"),
    ("--qos-class 8", "", 2, "from 0 to 7"),
    ("--qos-class 1,fast", "", 2, "not 'fast'"),
    ("--qos-class 1,strict,weight=2", "", 2, "either strict"),
])
def test_a_bad_configuration_names_the_cause_and_leaves_no_file(host, flags, text, status, words):
    (host.home / "a.ini").write_text(text)
    assert words in host.run(f"uroce serve --config a.ini {flags}", status)
    assert [path.name for path in host.home.iterdir()] == ["a.ini"]


@pytest.fixture
def shared(host):
    (host.home / "a.ini").write_bytes(TWO_TENANTS.encode())
    daemon = host.serve("--config a.ini")
    host.blue, host.red = tenant(host, "blue"), tenant(host, "red")
    host.red.env["UROCE_SOCKET"] = str(host.home / "red")
    yield host
    host.stop(daemon)
    assert [path.name for path in host.home.iterdir() if re.match("red|socket", path.name)] == []


def test_a_tenant_sees_only_its_own(shared):
    blue, red = shared.blue, shared.red
    load = Load(blue, blue, "--qps 2")
    load.advance()
    theirs, ours, whole = red.stat(), blue.stat(), shared.stat()
    assert (theirs["qps"], theirs["port"]["addresses"]) == ([], ["192.0.2.12/24"])
    assert not any(theirs["port"]["counters"].values())
    assert not any(each["tx_bytes"] for each in theirs["classes"])
    assert "blue" not in json.dumps(theirs) + red.run("uroce stat --prometheus")
    assert red.job("cat /sys/class/infiniband/uroce0/ports/1/hw_counters/rx_packets") == "0\n"
    assert red.counters()["rx_packets"] == 0
    assert len(ours["qps"]) == 4 and ours["port"]["counters"]["rx_write_requests"] > 0
    assert [(each["name"], each["weight"], each["qps"]) for each in whole["tenants"]] == [
        ("blue", 2, 4), ("red", 1, 0)]
    assert len(shared.stat("--tenant BLUE")["qps"]) == 4
    for command, words in [("stat --tenant blue", "only the port's operator"),
                           ("capture a.pcap", "a tenant cannot capture"),
                           ("run --loss 1% true", "a tenant cannot"),
                           ("run --pcap a.pcap true", "a tenant cannot"),
                           ("tenant remove blue", "a tenant cannot"),
                           ("pipeline unload", "a tenant cannot")]:
        assert words in red.run(f"uroce {command}", 1)
    load.stop()


def test_each_tenant_has_its_own_ports_and_quota(shared):
    servers = [serve(host) for host in (shared.blue, shared.red)]
    assert "success" in shared.blue.job("failover use 192.0.2.12")
    assert read_line(servers[1]) == "accepted on uroce0"
    filler = shared.blue.start("uroce run -- failover qps", UROCE_DEBUG="1")
    assert read_line(filler) == "5"
    assert read_line(shared.red.start("uroce run -- failover qps")) == "1000"
    filler.send_signal(signal.SIGUSR1)
    assert "tenant's quota of 5 QPs" in shared.finish(filler)


def test_stat_and_prometheus_show_each_tenant_and_class(shared):
    load = Load(shared.blue, shared.red)
    load.advance()
    shared.run(f"uroce pipeline load {shared.installed}/apps/drop_third_read_response.o")
    report = shared.stat()
    check("stat, shared", {key: report[key] for key in ("classes", "tenants", "pipeline")})
    assert [(each["weight"], each["limit_gbps"]) for each in report["classes"]][:2] == [
        (1, None), (3, 5)]
    assert report["classes"][6]["strict"] and report["classes"][0]["tx_bytes"] > 0
    text = shared.run("uroce stat --prometheus")
    for series in ['tenant_tx_bytes_total{tenant="red"}', 'class_tx_packets_total{class="0"}',
                   'tenant_class_tx_bytes_total{tenant="blue",class="0"}']:
        assert re.search(rf"^uroce_{re.escape(series)} [1-9]", text, re.M)
    assert re.search(r"^blue +up +2 ", shared.run("uroce stat"), re.M)
    load.stop()


def test_tenants_come_and_go_under_anothers_traffic(shared):
    load = Load(shared.blue, shared.red)
    green = tenant(shared, "green")
    for _ in range(3):
        shared.run("uroce tenant add green --ip 192.0.2.13/24")
        assert green.stat()["port"]["counters"]["rx_packets"] == 0
        server = serve(green)
        client = shared.red.start("uroce run -- failover use 192.0.2.13,192.0.2.13")
        read_line(client)
        watcher = green.start("uroce stat --json --watch --interval 0.01")
        read_line(watcher)
        shared.run("uroce tenant remove green")
        assert shared.finish(server).endswith("removed\n")
        assert "has been removed" in shared.finish(watcher, 1)
        assert read_line(client).endswith("the peer has said goodbye")
        assert [*shared.home.glob("socket.green*")] == []
        load.advance()
    load.stop()


def test_a_refused_tenant_changes_nothing(shared):
    before = sorted(shared.home.iterdir())
    for options, status, words in [
            ("add green --ip 192.0.2.11", 1, "already the address of the tenant blue"),
            ("add green --ip 192.0.2.1", 1, "already the address of the port"),
            ("add green --ip 192.0.2.11 --vlan 2", 1, "already the MAC address"),
            ("add green --ip 127.0.0.2", 1, "cannot have the address"),
            ("add BLUE --ip 192.0.2.13", 1, "already"),
            ("add green --ip 192.0.2.13 --socket red", 1, "is another's socket"),
            ("add green --ip 192.0.2.13 --socket a.ini", 1, "is not a socket"),
            ("add green --ip 192.0.2.13 --group absent", 1, "no group 'absent'"),
            ("add green --ip 192.0.2.13 --mac 1:2:3:4:5:6", 2, "unicast"),
            ("add ../green --ip 192.0.2.13", 2, "a tenant's name"),
            ("add green --config a.ini", 2, "no section [tenant green]"),
            ("remove green", 1, "no tenant green")]:
        assert words in shared.run(f"uroce tenant {options}", status)
    assert sorted(shared.home.iterdir()) == before
    assert [each["name"] for each in shared.stat()["tenants"]] == ["blue", "red"]
    shared.run("uroce tenant remove blue")
    shared.run("uroce tenant add blue --config a.ini --weight 9")
    assert shared.blue.stat()["tenants"][0]["weight"] == 9


def test_a_daemon_has_up_to_63_tenants(served):
    served.run("sh -ec 'for n in $(seq 63); do uroce tenant add t$n --ip 10.0.0.$n; done'")
    assert "at most 63" in served.run("uroce tenant add more --ip 10.0.1.1", 1)
    Load(tenant(served, "t1"), tenant(served, "t63"), "--rounds 10").finish()


@pytest.mark.programs
@pytest.mark.parametrize("port", ["af_packet", "af_xdp"])
def test_tenants_on_a_real_network_have_their_own_mac_and_vlan(hosts, port):
    near, far = hosts
    for host in hosts:
        host.sh("ethtool -K wire rxvlan off txvlan off")
    daemons = [near.serve(f"--port {port}:wire"), far.serve("--port af_packet:wire")]
    assert "is the kernel's" in near.run("uroce tenant add a --ip 192.0.2.1/24", 1)
    assert "its prefix" in near.run("uroce tenant add a --ip 10.0.0.11", 1)
    near.run("uroce tenant add plain --ip 10.0.0.11/24 --mac 02:11:22:33:44:55")
    for number, host in enumerate(hosts, 1):
        host.run(f"uroce tenant add tagged --ip 10.7.0.{number}/24 --vlan 7")
    far.run("ping -c 1 -w 20 10.0.0.11")
    assert "02:11:22:33:44:55" in far.sh("ip neighbour show 10.0.0.11")
    loads = [Load(tenant(near, "plain"), far), Load(*[tenant(host, "tagged") for host in hosts]),
             Load(near, tenant(near, "plain"))]
    for name, expected in [("plain", {"eth.src": "02:11:22:33:44:55", "ip.src": "10.0.0.11"}),
                           ("tagged", {"eth.src": "02:00:0a:07:00:01", "ip.src": "10.7.0.1",
                                       "vlan.id": "7"})]:
        near.run(f"uroce capture --tenant {name} --count 500 a.pcapng")
        frames = tshark(near.home / "a.pcapng", ["eth.src", "ip.src", "vlan.id", "ip.dst"])
        assert all(expected["ip.src"] in (each["ip.src"], each.pop("ip.dst")) for each in frames)
        assert expected in frames
    for load in loads:
        load.advance()
        load.stop()
    near.run("uroce tenant remove plain")
    far.run("ping -c 1 -w 1 10.0.0.11", 1)
    for daemon in daemons:
        near.stop(daemon)


@pytest.mark.programs
def test_a_pause_from_the_network_reaches_its_class(hosts):
    near, far = hosts
    near.serve("--port af_packet:wire --qos-trust dscp")
    send = ("import socket, roce; raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW);"
            " raw.sendto(roce.pause(3), ('wire', 0))")
    far.start(f'{sys.executable} -c "{send}"', PYTHONPATH=":".join(sys.path)).wait(TIMEOUT)
    expected = [0, 0, 0, 1, 0, 0, 0, 0]
    wait_until(lambda: [each["pauses"] for each in near.stat()["classes"]] == expected)
