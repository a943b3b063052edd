# SPDX-License-Identifier: BSD-3-Clause
"""The engine in the program: what programs rely on holds there as it does in the daemon."""

import json
import signal

import pytest
from scapy.utils import rdpcap

from support import IS_ROOT, ROOT, Load, output, read_line

pytestmark = pytest.mark.engine("")
ENGINES = ["program", "daemon"]
# The engines of a job and of its peer.
PAIRS = [("program", "program"), ("program", "daemon"), ("daemon", "program")]


def job(host, command, engines=PAIRS[0], **options):
    return host.run(f"uroce run --engine {engines[0]} -- {command}", PEER_ENGINE=engines[1],
                    **options)


@pytest.mark.parametrize("engines", PAIRS, ids="-".join)
@pytest.mark.parametrize("command", [
    "one-sided sleeps", "one-sided spins", "on-memory", "killed", "executes",
    "last-message polled", "last-message event"])
def test_a_peer(served, command, engines):
    job(served, f"peers {command}", engines)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stopped_peer_fails_no_qp_and_holds_up_no_other(served, engine):
    job(served, "peers stopped 1", (engine, "program"))
    assert served.counters()["qp_errors"] == 0


def test_a_slow_page_fault_holds_up_only_its_own_process(served):
    if "unsupported" in job(served, "peers page-fault"):
        pytest.skip("this system does not allow userfaultfd")


def test_an_idle_program_sleeps(served):
    job(served, "peers idle")


def test_a_program_that_writes_rubbish_hurts_only_its_own_connections(served):
    process = served.start("uroce run -- peers rubbish", UROCE_ENGINE="program")
    assert [read_line(process), read_line(process)] == ["writing", "checked"]
    served.run("uroce stat --json --interval 0.001")
    job(served, "peers one-sided sleeps", ("daemon", "program"))
    process.send_signal(signal.SIGUSR1)
    served.finish(process)


@pytest.mark.parametrize("handlers", ["", "before", "after", "signal", "blocked"])
def test_a_spoilt_region_gives_an_error_and_the_programs_own_faults_reach_it(served, handlers):
    job(served, f"faults requests {handlers}")


@pytest.mark.parametrize("how", ["fault", "sent"])
def test_a_program_with_no_handler_still_dies_of_its_own_fault(served, how):
    job(served, f"faults crash {how}", status=-signal.SIGSEGV)


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_program_under_a_sanitizer(served, sanitizer):
    programs = ROOT / "dts/programs"
    for name in ["peers", "faults"]:
        output("gcc", "-D_GNU_SOURCE", f"-fsanitize={sanitizer}", "-o", served.home / name,
               *[programs / f"{part}.c" for part in [name, "pair", "common_job", "common_verbs"]],
               "-libverbs")
    # The jobs close nothing, and the sanitizer's own handler reports a fault of the program's.
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    for command in ["peers one-sided spins", "peers on-memory", "faults requests"]:
        job(served, f"./{command}", **options)
    assert "Sanitizer: SEGV" in job(served, "./faults crash", **options,
                                    status=1 if sanitizer == "address" else 66)


@pytest.mark.programs
@pytest.mark.skipif(not IS_ROOT, reason="only root can make these namespaces here")
def test_a_container_with_one_cpu_and_no_shared_memory(served):
    """Its processes share nothing with the daemon but the socket's path."""
    wrapper = ["unshare", "--pid", "--net", "--ipc", "--mount", "--fork", "--mount-proc",
               "sh", "-c", 'mount -t tmpfs -o size=4k,ro none /dev/shm && exec "$@"', "sh",
               "taskset", "-c", "0"]
    for command in ["peers one-sided spins", "peers on-memory", "ranks all-to-all 8"]:
        job(served, command, wrapper=wrapper)


@pytest.mark.programs
def test_a_program_under_gdb(served):
    text = served.run("uroce run -- gdb -batch -ex 'break check_far' -ex run -ex 'shell sleep 1'"
                      " -ex delete -ex continue --args peers one-sided sleeps")
    assert "Breakpoint 1," in text and "exited normally" in text


def test_each_ring_has_a_share_of_a_fixed_amount_of_memory(served):
    ranks = 24
    report = json.loads(job(served, f"ranks all-to-all {ranks}"))
    assert ranks * (ranks - 1) * 4096 <= report["ring_bytes"] <= ranks * (3 << 20)


@pytest.mark.parametrize("engines", PAIRS, ids="-".join)
def test_a_capture_has_each_frame_once_and_in_order(served, engines):
    before = served.packets()
    served.run(f"uroce run --engine {engines[0]} --pcap all.pcap -- peers one-sided sleeps",
               PEER_ENGINE=engines[1])
    packets = served.packets() - before
    assert packets >= 20 * 32
    assert len(rdpcap(str(served.home / "all.pcap"))) == packets
    report = json.loads(served.run("uroce analyze --json all.pcap"))
    assert report["findings"] == []


@pytest.mark.parametrize("engines", PAIRS, ids="-".join)
def test_loss_strikes_every_engine_and_is_recovered(served, engines):
    served.run(f"uroce run --engine {engines[0]} --loss 3% -- peers one-sided sleeps",
               PEER_ENGINE=engines[1])
    counters = served.counters()
    assert counters["drop_on_purpose"] > 0 and counters["retransmits"] > 0
    job(served, "peers one-sided sleeps", engines)
    assert served.counters()["drop_on_purpose"] == counters["drop_on_purpose"]


def test_no_call_waits_for_a_reply_once_the_daemon_is_dead(host):
    daemon = host.serve()
    process = host.start("uroce run -- peers outlives", UROCE_ENGINE="program")
    assert read_line(process) == "played"
    daemon.kill()
    host.finish(process)


def test_the_daemon_is_not_needed_for_traffic_between_programs(host):
    daemon = host.serve()
    load = Load(host, host)
    load.advance()
    daemon.send_signal(signal.SIGSTOP)
    load.advance(200)
    daemon.send_signal(signal.SIGCONT)
    load.stop()


@pytest.mark.parametrize("options, words", [("--port memif:alone --ip 10.0.0.1", "a local port"),
                                            ("--lcores 0@0,1@0", "one lcore")])
def test_other_daemons_keep_the_engine_and_say_so_if_asked(host, options, words):
    host.serve(options)
    assert words in host.run("uroce run --engine program -- true", status=1)
    host.job("client counters")


def test_an_unknown_engine_is_named(served):
    assert "program or daemon, not 'both'" in served.run("uroce run -- true", status=1,
                                                         UROCE_ENGINE="both")
