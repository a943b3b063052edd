# SPDX-License-Identifier: BSD-3-Clause
"""Native InfiniBand: opensm and the diagnostics, programs that know only LIDs, and captures."""

import json
import re
import signal

import pytest

import debian
from support import BUILD, ROOT, UROCE, output, read_line, tshark, wait_until
from test_analyze import CAPTURES
from test_lab import Lab, user

pytestmark = pytest.mark.engine("")
__all__ = ["user"]
programs = pytest.mark.programs

PORT = "/sys/class/infiniband/uroce0/ports/1"


@pytest.fixture
def subnet(host):
    host.env["UROCE_NETWORK"] = "infiniband"
    daemon = host.serve()
    yield host
    host.stop(daemon)


def lid(host):
    return int(host.run(f"cat {PORT}/lid"), 16)


def between(user, server, client, command, port=18515):
    process = server.start(command)
    wait_until(lambda: f":{port} " in server.run("ss -ltn"))
    text = client.run(f"{command} {server.run('uname -n').strip()}")
    user.finish(process)
    return text


def perfquery(lab, arguments):
    text = lab[0].run(f"perfquery {arguments}")
    return {name: int(value, 0) for name, value in re.findall(r"^(\w+):\.*(\w+)$", text, re.M)}


def start_opensm(user, lab, options=""):
    """Installing its package would start it as a service, so it is only unpacked."""
    home = BUILD / "opensm"
    if not (home / "usr/sbin/opensm").exists():
        home.mkdir(exist_ok=True)
        output("apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", "opensm", cwd=home)
        debian.extract(next(home.glob("*.deb")), home)
    (user.home / "opensm").write_bytes((home / "usr/sbin/opensm").read_bytes())
    (user.home / "opensm").chmod(0o755)
    return lab[0].start(f"env OSM_CACHE_DIR=. ./opensm -f opensm.log {options}")


def await_links(lab, count):
    wait_until(lambda: lab[0].run("iblinkinfo").count("Active/  LinkUp") == 2 * count)


@programs
def test_opensm_brings_a_subnet_up_and_routes_round_a_cut(user):
    lab = Lab(user, "--network infiniband --hosts 4 --sm external")
    assert "State: Initializing" in lab[1].run("ibstat")
    assert "start a subnet manager" in lab[1].run("env UROCE_DEBUG=1 rping -c -a h2", 255)
    # Two sweeps are a day apart, so only traps can make it look again.
    opensm = start_opensm(user, lab, "--sweep 86400")
    await_links(lab, 7)
    lids = {number: lid(lab[number]) for number in range(5)}
    assert f"Base lid: {lids[3]}\n" in lab[3].run("ibstat")
    topology = lab[4].run("ibnetdiscover")
    assert (topology.count("\nSwitch"), topology.count("\nCa")) == (2, 5)
    assert re.search(rf'\[3\].*"h2 uroce0" lid {lids[2]} 4xEDR', topology)
    assert "h3 uroce0" in lab[2].run(f"smpquery nodedesc {lids[3]}")
    assert "SMINFO_MASTER" in lab[2].run("sminfo")
    assert lab[2].run("saquery").count("NodeRecord dump") == 7
    assert lab[2].run("saquery -p").count("PathRecord dump") == 7 * 7
    responder = lab[1].start("ibping -S")
    wait_until(lambda: "1 received" in lab[2].run(f"sh -c 'ibping -c 1 -f -t 50 {lids[1]}; :'"))
    responder.terminate()

    def trunk():
        """The port of s2 by which h2's packets leave for h1; or None."""
        route = lab[2].run(f"sh -c 'ibtracert -t 50 {lids[2]} {lids[1]}; :'")
        return (found := re.search(r'\[(\d)\] -> switch.*"s1"', route)) and found[1]

    def write_and_count(port):
        s2 = re.search(r'"s2" base port 0 lid (\d+)', topology)[1]
        ends = f"-x {lids[2]}", f"-x {s2} {port}", f"-x {lids[1]}"
        for end in ends:
            perfquery(lab, f"-R {end}")
        between(user, lab[1], lab[2], "ib_write_bw -F -n 100 -s 40960")
        for end, way in zip(ends, ["Xmit", "Xmit", "Rcv"]):
            counters = perfquery(lab, end)
            assert 1000 <= counters[f"Port{way}Pkts"] < 1020
            assert 1000 * 4096 < 4 * counters[f"Port{way}Data"] < 1010 * 4096

    write_and_count(first := trunk())
    lab(f"cut s2/{first}")
    assert f"from s2/{first} to s1/{first}: cut" in lab("status")
    wait_until(lambda: trunk() not in (first, None))
    await_links(lab, 6)
    write_and_count(trunk())
    lab("kill h4")
    await_links(lab, 5)
    lab("start h4")
    lab("heal")
    await_links(lab, 7)
    assert lid(lab[4]) == lids[4]
    opensm.send_signal(signal.SIGTERM)
    user.finish(opensm)
    assert "IsSM" not in lab[0].run("smpquery -D portinfo 0")


@programs
def test_opensms_partitions_and_groups(user):
    lab = Lab(user, "--network infiniband --hosts 3 --sm external")
    guids = ", ".join("0x" + lab[number].run(f"cat {PORT}/../../node_guid").strip().replace(":", "")
                      for number in (1, 2))
    (user.home / "partitions").write_text(
        f"Default=0x7fff, ipoib : ALL=full;\nblue=0x0001, defmember=full : {guids};\n")
    start_opensm(user, lab, "-P partitions")
    await_links(lab, 6)
    assert [lab[number].run(f"cat {PORT}/pkeys/1") for number in (1, 3)] == ["0x8001\n", "0x0000\n"]
    command = "ib_send_lat -F -n 5 -u 8 --pkey_index=1"
    assert "#bytes" in between(user, lab[1], lab[2], command)
    server = lab[3].start(command)
    wait_until(lambda: ":18515 " in lab[3].run("ss -ltn"))
    lab[2].run(f"{command} h3", 17)
    wait_until(lambda: perfquery(lab, lid(lab[3]))["PortRcvConstraintErrors"] != 0)
    assert not re.search(r"PkeyViolations:\.*0\n", lab[0].run(f"smpquery portinfo {lid(lab[3])}"))
    server.kill()
    # perftest joins its group through opensm, which sets the switches' tables.
    assert "#bytes" in between(user, lab[1], lab[2], "ib_send_lat -F -n 5 -c UD -g")


@programs
@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong -c", "ibv_uc_pingpong -c", "ibv_ud_pingpong -c", "ibv_srq_pingpong -c",
    "ibv_xsrq_pingpong", "ibv_rc_pingpong -c -g 0 -l 5", "ibv_ud_pingpong -c -g 0 -e",
    "ib_read_bw -F -n 100", "ib_atomic_lat -F -n 100", "ib_send_bw -F -n 100 -R"])
def test_programs_on_one_host(subnet, command):
    assert subnet.pair(command, f"{command} 127.0.0.1")[1] >= 50


@programs
def test_programs_between_hosts(user):
    lab = Lab(user, "--network infiniband --hosts 4")
    assert [lid(lab[number]) for number in range(5)] == [5, 1, 2, 3, 4]
    server = lab[1].start("qperf")
    tests = "rc_lat rc_rdma_read_bw uc_bw ud_lat"
    assert lab[2].run(f"qperf h1 -t 1 {tests} quit").count(" = ") >= 4
    user.finish(server)
    for impairment in "", "impair s1 s2 --delay-us 100 --gbps 10", "impair h3 --loss 1%":
        assert not impairment or lab(impairment) == ""
        server = lab[3].start("rping -s -C 20 -V -S 60000")
        wait_until(lambda: "rdma-ping-19" in lab[4].run(
            "sh -c 'rping -c -C 20 -V -v -S 60000 -a h3 | cut -c-30'"))
        user.finish(server)
    lab("heal")  # a lost query is not sent again
    assert perfquery(lab, 3)["PortRcvErrors"] + perfquery(lab, "6 4")["PortRcvErrors"] != 0
    members = [lab[number].start(f"stdbuf -oL mckey -C 5 -m 239.1.1.1 -b 198.18.0.{number}")
               for number in (1, 2, 3)]
    for member in members:
        while "receiving" not in read_line(member):
            pass
    for process in lab[1].start("mckey -s -C 5 -m 239.1.1.1 -b 198.18.0.1"), *members:
        user.finish(process)


@programs
def test_a_slow_cable_holds_its_senders_back(user):
    """They would have 400 MB in flight, which is more than the daemon would keep for them."""
    lab = Lab(user, "--network infiniband")
    lab("impair h1 --gbps 2")
    assert "#bytes" in between(user, lab[1], lab[2], "ib_write_bw -F -c UC -q 64 -n 100")
    counters = perfquery(lab, 2)
    assert counters["PortXmitPkts"] >= 64 * 100 * 16 and counters["PortXmitDiscards"] == 0


@programs
def test_programs_hear_what_a_subnet_manager_changes(user):
    lab = Lab(user, "--network infiniband --sm external")
    watcher = lab[1].start("stdbuf -oL ibv_asyncwatch")
    assert "async event FD" in read_line(watcher)
    (user.home / "partitions").write_text("Default=0x7fff : ALL=full;\nblue=0x0001 : ALL=full;\n")
    start_opensm(user, lab, "-P partitions")
    events = set()
    while "IBV_EVENT_PORT_ACTIVE" not in events:
        events.add(read_line(watcher).split()[1])
    assert {f"IBV_EVENT_{name}_CHANGE" for name in ("LID", "SM", "PKEY")} <= events


@programs
def test_the_built_in_manager_keeps_its_subnet(subnet):
    subnet.run("uroce run -- ibportstate -D 0 1 lid 77")
    assert "Base lid: 1\n" in subnet.run("uroce run -- ibstat")
    assert "has another --sm" in subnet.run("uroce run --sm external true", 1)


@programs
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpi_across_hosts(user, mpi):
    output(f"mpicc.{mpi}", "-x", "c", ROOT / "dts/programs/windows.mpi", "-x", "none",
           "-o", user.home / "windows")
    (user.home / "job").write_text(
        f"mpirun.{mpi} {'--allow-run-as-root' * (mpi == 'openmpi')} -n 4 ./windows collectives"
        " > results; for lid in 1 2 3 4; do perfquery -x $lid; done")
    text = user.run("uroce lab run --network infiniband --hosts 4 -- sh -e job")
    assert "".join((user.home / "results").read_text().split()) == "right" * 4
    assert [int(words) > 200000 for words in re.findall(r"XmitData:\.*(\d+)", text)] == [True] * 4


def test_the_services_run_on_it(user):
    lab = Lab(user, "--network infiniband")
    store = lab[1].start("uroce kv serve --keys 10000")
    assert b"on port" in store.stderr.readline()
    for options in "--transport ud", "--transport rc", "--mode read":
        assert json.loads(lab[2].run("uroce kv bench --connect 198.18.0.1 --keys 1000"
                                     f" --seconds 0.05 --json {options}"))["verified"]
    lab("cut h1")
    assert lab[1].run(f"cat {PORT}/state") == "1: DOWN\n"
    lab[2].run("uroce kv put --connect 198.18.0.1 --timeout 0.1 colour blue", 1)
    lab("heal h1")
    lab[2].run("uroce kv put --connect 198.18.0.1 colour blue")


@programs
def test_tshark_and_the_analyzer_read_a_capture(user):
    lab = Lab(user, "--network infiniband")
    capture = lab[0].start("uroce capture all.pcapng")
    assert b"recording" in capture.stderr.readline()
    between(user, lab[1], lab[2], "ibv_rc_pingpong -n 2 -s 100 -l 11")
    between(user, lab[1], lab[2], "ibv_ud_pingpong -n 2 -s 100 -g 0")
    lab[1].run("smpquery -D nodeinfo 0,1,2")
    server = lab[1].start("rping -s -C 1")
    wait_until(lambda: "rdma-ping" in lab[2].run("sh -c 'rping -c -C 1 -v -a h1; :'"))
    user.finish(server)
    capture.send_signal(signal.SIGINT)
    user.finish(capture)
    names = ("lrh.vl lrh.sl lrh.lnh lrh.slid lrh.dlid lrh.pktlen grh.sgid bth.opcode bth.p_key"
             " mad.mgmtclass smpdirected.hopcount nodeinfo.nodeguid cm.req.prim_locallid"
             " cm.req.prim_remotegid variant.crc").split()
    path = user.home / "all.pcapng"
    frames = [{name.partition(".")[2]: value for name, value in frame.items()}
              for frame in tshark(path, [f"infiniband.{name}" for name in names])]
    for wanted in [
            {"lrh.vl": "0x03", "lrh.sl": "11", "lrh.lnh": "0x02", "lrh.slid": "2", "lrh.dlid": "1",
             "lrh.pktlen": "31", "bth.opcode": "4", "bth.p_key": "65535"},
            {"lrh.lnh": "0x03", "lrh.pktlen": "43", "grh.sgid": "fe80::c6ff:fe12:1",
             "bth.opcode": "100"},
            {"lrh.vl": "0x0f", "lrh.dlid": "65535", "mad.mgmtclass": "0x81",
             "smpdirected.hopcount": "0x02", "nodeinfo.nodeguid": "0x0000c6fffd120002"},
            {"cm.req.prim_locallid": "2", "cm.req.prim_remotegid": "fe80::c6ff:fe12:1"}]:
        assert any(wanted.items() <= frame.items() for frame in frames), wanted
    assert all("variant.crc" in frame for frame in frames)
    report = json.loads(output(UROCE, "analyze", "--json", path))
    assert (report["roce_packets"], report["bad_icrc"]) == (len(frames), 0)
    assert {"LID 1", "LID 2"} <= {flow["source"] for flow in report["flows"]}


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="UROCE_CAPTURES names no directory")
def test_the_analyzer_reads_a_capture_of_hardware_and_checks_its_vcrcs(tmp_path):
    whole = (CAPTURES / "native-infiniband-erf.pcap").read_bytes()
    # The first packet has 290 bytes, after the headers of the file, of its record and of ERF.
    at = 24 + 16 + 16 + 289
    for bad, data in enumerate([whole, whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1:]]):
        (tmp_path / "file").write_bytes(data)
        report = json.loads(output(UROCE, "analyze", "--json", tmp_path / "file"))
        assert (report["roce_packets"], report["bad_icrc"]) == (43, bad)
        assert {flow["roce_version"] for flow in report["flows"]} == {0}


def test_what_it_lacks_is_refused_with_the_cause(subnet, user):
    for command, status, words in [
            ("uroce run --engine daemon true", 1, "always in the program"),
            ("uroce run --network roce --sm external true", 2, "goes with --network infiniband"),
            ("uroce tenant add a --ip 10.0.0.1", 1, "there are no tenants"),
            ("uroce serve --port memif:a --ip 10.0.0.1", 2, "takes no port"),
            ("uroce perf write", 2, "use perftest"),
            ("uroce lab run --network roce --switches 2 true", 2, "goes with --network infiniband"),
            ("uroce lab run -- uroce lab cut s1 s3", 1, "the lab has s1 to s2"),
            ("uroce lab run -- uroce lab cut s1 h1", 2, "name two switches"),
            ("uroce lab run --network roce -- uroce lab cut s1/1", 1, "only a lab on InfiniBand")]:
        assert words in user.run(command, status), command
