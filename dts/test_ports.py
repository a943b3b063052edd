# SPDX-License-Identifier: BSD-3-Clause
"""Ports on kernel interfaces, between two network namespaces, and 'uroce doctor'."""

import json
import re
import select
import shutil
import signal
from pathlib import Path

import pytest

from support import TIMEOUT, UROCE, join, output, run, tshark, wait_until

pytestmark = pytest.mark.programs

both_kinds = pytest.mark.parametrize("kind", ["af_packet", "af_xdp"])


def start_pair(near, far, server_command, client_command, options=""):
    server = far.start(f"uroce run -- {server_command}")
    far.wait_for_listener(server)
    return server, near.start(f"uroce run {options} -- {client_command}")


def exchange(near, far, address, options=""):
    pair = start_pair(near, far, "exchange 7000", f"exchange 7000 {address} lengths 1", options)
    assert all("verified" in near.finish(process) for process in reversed(pair))


@both_kinds
@pytest.mark.parametrize("lcores", ["", "--lcores '(0-1)@(0-1)'"])
def test_roce_is_ours_on_every_queue_and_the_rest_is_the_kernels(hosts, kind, lcores):
    near, far = hosts
    # An XDP socket sends on one queue, and veth would deliver on that one.
    daemons = [near.serve(f"--port af_packet:wire {lcores}"),
               far.serve(f"--port {kind}:wire {lcores}")]
    assert "as 10.0.0.1/24 fd00::1/64 fe80::" in daemons[0].banner
    # With this open, the next program on the far side gets another lcore.
    far.start("uroce run -- client port_events").stdout.readline()
    for address in "10.0.0.2", "fd00::2":
        exchange(near, far, address)
    # Each QP has a source port of its own, and they are hashed over the queues. TCP sets them up.
    command = "ib_write_bw -F -n 20 -q 32 -x 0"
    for process in start_pair(near, far, command, f"{command} 10.0.0.2"):
        assert re.search(r"^ 65536 +640 ", near.finish(process), re.M)
    if kind == "af_xdp":
        counts = re.findall(r"rx_queue_\d_xdp_redirect: (\d+)", far.sh("ethtool -S wire"))
        assert sum(count != "0" for count in counts) > 1
    # Only the datagrams that make the kernel look for a neighbour find no socket.
    assert int(far.sh("nstat -asz UdpNoPorts").split()[2]) < 20
    for host, daemon in zip(hosts, daemons):
        host.stop(daemon)


@both_kinds
def test_addresses_of_the_engines_own_on_a_vlan_with_dscp_and_priority(hosts, kind):
    near, far = hosts
    if kind == "af_xdp":
        assert "ethtool -K wire rxvlan off" in near.run(
            "uroce serve --port af_xdp:wire --ip 10.7.0.1/24,vlan=7", 2)
    for number, host in enumerate(hosts, 1):
        host.sh("ethtool -K wire rxvlan off txvlan off")
        daemon = host.serve(f"--port {kind}:wire --ip 10.0.0.1{number}/24 --ip fd00::1{number}/64"
                            f" --ip 10.7.0.{number}/24,vlan=7 --ip fd07::{number}/64,vlan=7"
                            " --dscp 26 --priority 3 --pfc on")
        assert b"dcb pfc set dev wire prio-pfc 3:on" in daemon.stderr.readline()
    near.sh("ping -c 1 -w 20 -s 1001 10.0.0.12; ping -c 1 -w 20 -s 1001 fd00::12;"
            "ping -c 1 -w 20 10.0.0.2")
    exchange(near, far, "fd07::2")
    exchange(near, far, "10.7.0.2", "--pcap out.pcap")
    rows = tshark(near.home / "out.pcap", ["vlan.id", "vlan.priority", "ip.dsfield.dscp",
                                           "infiniband.bth.opcode"])
    assert len(rows) > 4000
    for *marks, opcode in map(dict.values, rows):
        # A busy machine lets a receive queue fill, and CNPs have a class of their own.
        assert marks == (["7", "6", "48"] if opcode == "129" else ["7", "3", "26"])


@pytest.mark.parametrize("options", [
    "--ip 10.0.0.1 --ip fd00::1",
    "--ip 10.0.0.11/24 --ip fd00::11/64 --gateway 10.0.0.2 --gateway fd00::2"])
def test_a_peer_behind_a_router(hosts, operator_host, options):
    near, router = hosts
    far = operator_host(near.stack)
    join(far, router, "beyond", 1)
    router.sh("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    for number, host in enumerate([near, far]):
        host.sh(f"ip route add default via 10.0.{number}.2;"
                f"ip route add default via fd0{number}::2")
    near.serve(f"--port af_xdp:wire {options}")
    far.serve("--port af_packet:beyond")
    for address in "10.0.1.1", "fd01::1":
        exchange(near, far, address)


@both_kinds
def test_after_kill_9_the_network_works_and_the_next_start_succeeds(hosts, kind):
    near, far = hosts
    far.serve("--port af_packet:wire")
    for _ in range(3):
        daemon = near.serve(f"--port {kind}:wire")
        exchange(near, far, "10.0.0.2")
        daemon.send_signal(signal.SIGKILL)
        daemon.wait()
    wait_until(lambda: "xdp" not in near.sh("ip link show wire"))
    far.sh("ping -c 1 -w 20 10.0.0.1")


@both_kinds
def test_the_port_follows_its_link_and_transfers_resume(hosts, kind):
    near, far = hosts
    for host in hosts:
        host.serve(f"--port {kind}:wire")
    events = near.start("uroce run -- client port_events")
    assert events.stdout.readline() == b"active 4 1024\n"
    # A timeout of 4 s, seven times over, outlasts the outage however slow this machine is.
    command = "ib_send_bw -F -x 0 -u 20 -s 1000 --run_infinitely"
    pair = start_pair(near, far, command, f"{command} 10.0.0.2")
    wait_until(lambda: far.packets() > 1000)
    near.sh("ip link set wire down")
    assert events.stdout.readline() == b"down 1 1024\n"
    near.sh("ip link set wire mtu 2200")
    wait_until(lambda: "2048 (4)" in near.run("uroce run -- ibv_devinfo"))
    stalled = far.packets()
    near.sh("ip link set wire up")
    assert events.stdout.readline() == b"active 4 2048\n"
    wait_until(lambda: far.packets() > stalled + 1000)
    assert [process.poll() for process in pair] == [None, None]


@both_kinds
def test_an_interface_that_is_deleted_and_made_again_is_reported(hosts, kind):
    near, _ = hosts
    make = "ip link add new index 40 type veth peer old; ip link set old up; ip link set new up"
    near.sh(f"{make}; ip address add 10.0.1.1/24 dev new")
    daemon = near.serve(f"--port {kind}:new")
    # Stopped, the daemon never sees the name or the index missing.
    daemon.send_signal(signal.SIGSTOP)
    near.sh(f"ip link delete new; {make}")
    daemon.send_signal(signal.SIGCONT)
    assert select.select([daemon.stderr], [], [], TIMEOUT)[0]
    assert b"the interface new was deleted" in daemon.stderr.readline()


@pytest.mark.parametrize("options, status, words", [
    ("--port af_xdp:nothing", 1, "no Ethernet interface 'nothing'. This lists those"),
    ("--port af_packet", 1, "no Ethernet interface ''"),
    ("--port af_packet:d1 --ip 10.0.0.1", 1, "10.0.0.1 is in use on wire"),
    ("--port af_xdp:wire --ip 10.0.0.2/24", 1, "10.0.0.2 is in use by the host at"),
    ("--port af_packet:wire --ip fd00::2/64", 1, "fd00::2 is in use by the host at"),
    ("--port af_packet:wire --ip 10.0.0.9", 2, "needs the length of its prefix"),
    ("--port af_packet:wire --ip 10.0.0.9/24 --gateway 10.9.0.1", 2, "gateway 10.9.0.1 is beside"),
    ("--port af_packet:wire --link-mtu 9000", 2, "only a NIC on vfio-pci takes a link MTU"),
    ("--port pci:0000:ff:1f.7", 1, "no pci device '0000:ff:1f.7'"),
    ("--dscp 64", 2, "from 0 to 63"),
])
def test_a_port_that_cannot_start_says_why(hosts, options, status, words):
    text = hosts[0].run(f"uroce serve {options}", status)
    assert words in text and len(text.splitlines()) == status


def test_a_second_daemon_an_unreachable_peer_and_too_large_an_mtu(hosts):
    near, far = hosts
    near.serve("--port af_xdp:wire")
    other = {"UROCE_SOCKET": str(near.home / "other")}
    assert "UDP port 4791 of" in near.run("uroce serve --port af_packet:wire", 1, **other)
    assert "has an XDP program already" in near.run(
        "uroce serve --port af_xdp:wire --ip 10.0.0.9/24", 1, **other)
    for address, words in ("10.0.0.9", "does not answer ARP"), ("fd09::1", "no route to fd09::1"):
        assert near.run(f"uroce run -- exchange 7000 {address} lengths", 1).count(words) == 1
    far.serve("--port af_packet:wire")
    command = "ibv_rc_pingpong -g 0 -m 4096"
    server, _ = start_pair(near, far, command, f"{command} 10.0.0.2")
    assert "above the port's 1024: use less, or raise the link's MTU" in far.finish(server, 1)


def test_an_address_of_the_engines_own_has_one_owner_even_on_a_link_that_comes_up_later(hosts):
    near, _ = hosts
    near.sh("ip link set wire down")
    command = "--port af_packet:wire --ip 10.0.0.2/24"
    daemon = near.serve(command)
    assert b"the link is down" in daemon.stderr.readline()
    assert "UDP port 4791 of 10.0.0.2" in near.run(f"uroce serve {command}", 1,
                                                   UROCE_SOCKET=str(near.home / "other"))
    near.sh("ip link set wire up")
    assert b"stays down, because 10.0.0.2 is in use" in daemon.stderr.readline()
    wait_until(lambda: "PORT_DOWN" in near.run("uroce run -- ibv_devinfo"))


def test_a_port_on_an_interface_that_has_only_just_come_up_is_active(hosts):
    near, far = hosts
    # With one index at both ends, the kernel is as slow to act on a veth's carrier as on a NIC's.
    near.sh(f"ip link add new index 40 type veth peer new index 40 netns {far.pid}")
    far.sh("ip link set new up")
    near.sh("ip address add 10.0.1.1/24 dev new; ip link set new up")
    near.serve("--port af_packet:new")
    assert "PORT_ACTIVE" in near.run("uroce run -- ibv_devinfo")


def test_eal_is_kept_off_sub_functions_that_are_not_the_port(hosts):
    near, _ = hosts
    (near.home / "bus/auxiliary/devices/mlx5_core.sf.2").mkdir(parents=True)
    mock = ["unshare", "-m", "sh", "-c", 'mount --bind bus /sys/bus && exec "$@"', "sh"]
    text = near.run("uroce serve --exit-when-idle -- --log-level bus.auxiliary:debug"
                    " --log-level lib.eal:debug", wrapper=mock)
    assert "uroce0 is on" in text and "Probe auxiliary" not in text


def pmd_directory():
    directory, = Path(output("pkg-config", "--variable=libdir", "libdpdk").strip()).glob(
        "dpdk/pmds-*")
    return directory


def only_pmds(host, *names):
    """A shell command after which only those of DPDK's drivers are installed."""
    (host.home / "pmds").mkdir()
    for name in names:
        for library in pmd_directory().glob(f"librte_{name}.so.*"):
            shutil.copy(library, host.home / "pmds", follow_symlinks=False)
    return f"mount --bind {host.home}/pmds {pmd_directory()}"


def test_sub_functions_do_no_harm_where_their_bus_has_no_driver(hosts):
    near, _ = hosts
    (near.home / "bus/auxiliary/devices/mlx5_core.sf.2").mkdir(parents=True)
    packaged = only_pmds(near, "mempool_ring", "net_memif", "bus_pci", "bus_vdev")
    assert "uroce0 is on" in near.run("uroce serve --exit-when-idle", wrapper=[
        "unshare", "-m", "sh", "-ec", f'mount --bind bus /sys/bus; {packaged}; exec "$@"', "sh"])


def test_perf_on_a_kernel_interface(hosts):
    near, far = hosts
    server = far.start("uroce perf --listen --port af_xdp:wire --json")
    assert b"waiting" in server.stderr.readline()
    result = json.loads(near.run("uroce perf read --iters 200 --connect 10.0.0.2"
                                 " --port af_packet:wire --json"))
    assert result["verified"] and result["mtu"] == 1024


def examine(host, port, files, result="failed", first="true"):
    """With a mock of sysfs, since no such NIC is at hand. Returns the remedies of that result."""
    for name, content in files.items():
        path = host.home / "sys" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Path):
            (host.home / "sys" / content).mkdir(parents=True, exist_ok=True)
            path.symlink_to(Path("/sys") / content)
        else:
            path.write_text(f"{content}\n")
    done = run(*host.enter, "unshare", "-m", "sh", "-ec",
               f'{first}; mount --bind "$0" /sys; exec "$@"',
               host.home / "sys", UROCE, "doctor", "--json", "--port", port)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ready"])
    return {row["check"]: row["remedy"] for row in report["findings"] if row["result"] == result}


def test_doctor_on_a_bluefield_sub_function(hosts):
    device = "bus/auxiliary/devices/mlx5_core.sf.2"
    gid, pages = (f"{device}/infiniband/mlx5_2/ports/1/gids/0",
                  "kernel/mm/hugepages/hugepages-524288kB/free_hugepages")
    faults = examine(hosts[0], "auxiliary:mlx5_core.sf.2", {
        f"{device}/driver": Path("drivers/mlx5_core.sf"), f"{device}/net/wire/mtu": 1500,
        f"{device}/subsystem": Path("bus/auxiliary"), gid: "fe80:0000:0000:0000:0001", pages: 0})
    assert faults.keys() == {"own RoCE", "hugepages"}
    assert "param set auxiliary/mlx5_core.sf.2 name enable_roce value false" in faults["own RoCE"]
    assert examine(hosts[0], "auxiliary:mlx5_core.sf.2", {gid: "0000:0000", pages: 1}) == {}


def test_doctor_on_a_nic_with_no_iommu_and_hugepages_on_the_wrong_node(hosts):
    device = "bus/pci/devices/0000:81:00.0"
    faults = examine(hosts[0], "PCI:81:00.0", {
        f"{device}/driver": Path("drivers/ice"), f"{device}/numa_node": 1,
        "devices/system/node/node0/hugepages/hugepages-2048kB/free_hugepages": 512})
    assert faults.keys() == {"driver", "IOMMU", "hugepages"} and "node1" in faults["hugepages"]


def rdma_nic(interface, driver, node_type="1: CA", link_layer="Ethernet"):
    device = "devices/0000:17:00.0"
    adapter = f"{device}/infiniband/rdma0"
    return {f"class/net/{interface}/device": Path(device), f"{device}/subsystem": Path("bus/pci"),
            f"{device}/driver": Path(f"drivers/{driver}"), f"{adapter}/node_type": node_type,
            f"{adapter}/ports/1/link_layer": link_layer, f"{adapter}/ports/1/gids/0": "fe80:0001"}


@pytest.mark.parametrize("nic, remedy", [
    (["ice"], "devlink dev param set pci/0000:17:00.0 name enable_roce value false cmode runtime"),
    (["bnxt_en"], "modprobe -r bnxt_re"),
    (["other"], "lsmod | grep ^ib_core; modprobe -r THE_NICS_RDMA_MODULE"),
    (["ice", "4: RNIC"], None), (["i40e", "4: RNIC"], None), (["enic", "6: usNIC UDP"], None),
    (["mlx4_core", "1: CA", "InfiniBand"], None),
])
def test_doctor_on_a_nic_with_rdma_of_its_own(hosts, nic, remedy):
    assert examine(hosts[0], "af_packet:wire", rdma_nic("wire", *nic)).get("own RoCE") == remedy


def test_doctor_sees_the_roce_of_a_nic_under_a_bond_under_a_vlan(hosts):
    near, port = hosts[0], "af_xdp:wire,zero-copy"
    faults = examine(near, port, {
        **rdma_nic("eth1", "mlx5_core"), "class/net/wire/lower_bond0": Path("class/net/bond0"),
        **{f"class/net/bond0/lower_eth{n}": Path(f"class/net/eth{n}") for n in (0, 1)}})
    assert faults.keys() == {"own RoCE"} and "reload pci/0000:17:00.0" in faults["own RoCE"]
    # A bridge has other ports.
    assert "own RoCE" in examine(near, port, {"class/net/wire/bridge/stp_state": 0}, "warning")


PCI = "bus/pci/devices/0000:00:06.0"
ENA, E810 = ("0x1d0f", "0xec20"), ("0x8086", "0x1592")


def on_vfio(ids):
    return {f"{PCI}/driver": Path("drivers/vfio-pci"), f"{PCI}/vendor": ids[0],
            f"{PCI}/device": ids[1], f"{PCI}/iommu_group": Path("kernel/iommu_groups/0"),
            "kernel/mm/hugepages/hugepages-2048kB/free_hugepages": 256}


def test_doctor_looks_for_dpdks_driver(hosts):
    near, port = hosts[0], "pci:00:06.0"
    assert "DPDK" in examine(near, port, on_vfio(ENA), "ok")
    others = only_pmds(near, "net_ice", "net_virtio")
    for files in {}, {f"{PCI}/driver": Path("drivers/mlx5_core")}:
        assert examine(near, port, files, "warning", others)["DPDK"].endswith("librte-meta-net")


def test_doctor_looks_for_the_firmware_of_ice(hosts):
    near, port = hosts[0], "pci:00:06.0"
    hide = "[ ! -d /lib/firmware ] || mount -t tmpfs none /lib/firmware"
    assert examine(near, port, on_vfio(ENA), first=hide) == {}
    assert examine(near, port, on_vfio(E810), first=hide).keys() == {"firmware"}
    assert examine(near, f"{port},safe-mode-support=1", {}, first=hide) == {}
    assert examine(near, port, {"module/firmware_class/parameters/path": "/sys/firmware",
                                "firmware/intel/ice/ddp/ice.pkg.zst": ""}, first=hide) == {}


@pytest.mark.parametrize("flags, vendor, remedy", [
    ("fpu", "Dell Inc.", "intel_iommu=on"), ("fpu hypervisor", "Other", "unsafe_noiommu_mode"),
    ("fp asimd", "Amazon EC2", "unsafe_noiommu_mode")])
def test_doctor_advises_no_iommu_mode_only_in_a_virtual_machine(hosts, flags, vendor, remedy):
    near = hosts[0]
    (near.home / "cpuinfo").write_text(f"flags : {flags}\n")
    assert remedy in examine(
        near, "pci:00:06.0", {f"{PCI}/driver": Path("drivers/ena"),
                              "class/dmi/id/sys_vendor": vendor},
        first=f"mount --bind {near.home}/cpuinfo /proc/cpuinfo")["IOMMU"]


def test_doctor_says_that_no_iommu_mode_guards_nothing(hosts):
    near, port = hosts[0], "pci:00:06.0"
    mode = {"module/vfio/parameters/enable_unsafe_noiommu_mode": "Y"}
    assert "IOMMU" in examine(near, port, {f"{PCI}/driver": Path("drivers/ena"), **mode}, "warning")
    assert "IOMMU" in examine(near, port, on_vfio(ENA), "ok")
    assert "IOMMU" in examine(near, port, {"kernel/iommu_groups/0/name": "vfio-noiommu"}, "warning")


def test_doctor_does_not_send_a_connectx_3_to_vfio(hosts):
    assert examine(hosts[0], "pci:00:06.0", {
        f"{PCI}/driver": Path("drivers/mlx4_core"), f"{PCI}/net/eth3/mtu": 1500}) == {
            "driver": "uroce doctor --port af_xdp:eth3"}


def test_doctor_without_privilege(host):
    assert "needs no NIC" in host.run("uroce doctor")
    text = host.run("uroce doctor --port af_packet:d0", 1)
    assert "needs CAP_NET_RAW" in text and "$ ip link set d0 mtu 4192" in text
