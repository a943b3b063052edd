# SPDX-License-Identifier: BSD-3-Clause
"""Pipeline programs, compiled as the manual says, and their frames as scapy reads them."""

import re

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import rdpcap

from support import ROOT, Load, output, read_line, wait_until

pytestmark = pytest.mark.engine("")
COMPILE = re.search(r"clang .* -c", (ROOT / "doc/pipeline.md").read_text())[0].split()


def build(host, name, body, before=""):
    (host.home / f"{name}.c").write_text(
        f"#include <uroce_pipeline.h>\n{before}\nUROCE_PIPELINE int\n"
        f"run(struct uroce_pipeline_frame *frame)\n{{\n{body}\n}}\n")
    output(*COMPILE, f"-I{ROOT}/include", f"{name}.c", cwd=host.home)
    return f"{name}.o"


def counters(host):
    return host.stat("--no-qps")["pipeline"]["counters"]


def test_a_bad_pointer_that_the_verifier_misses_only_drops_its_frames(host):
    program = build(host, "cut", """
        if (frame->opcode != 12)
            return UROCE_PIPELINE_PASS;
        return ((struct uroce_pipeline_frame *)(uintptr_t)(uint32_t)(uintptr_t)frame)->vlan;""")
    daemon = host.serve(f"--pipeline {program}")
    reader = Load(host, host, "--mix read --timeout 10 --retry-cnt 2")
    assert b"retries ran out" in reader.client.stdout.read()
    assert host.counters()["drop_by_pipeline"] >= 3
    Load(host, host, "--mix write --rounds 10").finish()
    daemon.terminate()
    assert host.finish(daemon).count("follows a bad pointer") == 1


def test_it_marks_and_reclassifies_and_the_checksums_stay_right(host):
    far = host.sibling()
    program = build(host, "mark", """
        if (frame->is_egress && frame->opcode == 10 && frame->payload_length == 100 &&
            frame->vlan == 5 && frame->dest_ipv4 == UROCE_IPV4(10, 0, 0, 2) &&
            frame->bth_at == 46 && frame->headers[46] == 10 && frame->source_gid[15] == 1) {
            frame->dscp = 26; frame->ecn = 3; frame->priority = 3;
        }
        return UROCE_PIPELINE_PASS;""")
    host.serve(f"--port memif:a --ip 10.0.0.1/24,vlan=5 --pipeline {program}")
    far.serve("--port memif:a --ip 10.0.0.2/24,vlan=5")
    wait_until(lambda: host.stat()["port"]["link_up"])
    load = Load(host, far, "--size 100 --mix write")
    far.run("uroce capture --count 100 a.pcapng")
    load.stop()
    writes = [frame for frame in rdpcap(str(host.home / "a.pcapng")) if frame[BTH].opcode == 10]
    assert writes and host.stat()["port"]["counters"]["rp_cnp_handled"] > 0
    for frame in writes:
        assert (frame[IP].tos, frame[Dot1Q].prio) == (26 << 2 | 3, 3)
        again = frame.copy()
        del again[IP].chksum, again[BTH].icrc
        assert bytes(Ether(bytes(again))) == bytes(frame)


@pytest.mark.parametrize("lcores", ["0", "'(0,1)@(0)'"])
def test_programs_that_drop_and_delay_replace_each_other_under_traffic(host, lcores):
    names = 'UROCE_COUNTER_NAMES("in", "out");'
    count = "uint64_t n = frame->is_egress ? ++frame->counters[1] : ++frame->counters[0];"
    delay = build(host, "delay", f"{count} frame->delay_us = n % 3 * 200; return 0;", names)
    drop = build(host, "drop", f"{count} return n % 50 == 0;", names)
    daemon = host.serve(f"--pipeline {delay} --lcores {lcores}")
    load = Load(host, host, "--qps 8 --size 20000 --mix read,write,send,atomic --timeout 17")
    for command in [f"load {drop}", f"load {delay}", "unload", f"load {delay}", f"load {drop}"]:
        load.advance(5)
        host.run(f"uroce pipeline {command}")
    wait_until(lambda: min(counters(host).values()) > 100)
    load.stop()
    totals = host.stat()["port"]["counters"]
    assert totals["drop_by_pipeline"] > 0 and totals["out_of_sequence"] > 0
    assert re.search(r'^uroce_pipeline_total{counter="in"} [1-9]',
                     host.run("uroce stat --prometheus"), re.M)
    host.stop(daemon)


def test_delayed_frames_outlast_their_program(served):
    program = build(served, "hold", "frame->counters[3]++; frame->delay_us = 300000; return 0;")
    served.run(f"uroce pipeline load {program}")
    load = Load(served, served, "--size 10 --mix write --rounds 1 --timeout 0")
    wait_until(lambda: counters(served).get("3"))
    served.run("uroce pipeline unload")
    load.finish()
    assert served.stat()["pipeline"] is None


def test_a_refused_program_names_the_cause_and_the_old_one_goes_on(served):
    served.run(f"uroce pipeline load {served.installed}/apps/drop_third_read_response.o")
    load = Load(served, served, "--mix read --timeout 14")
    whole = (served.installed / "apps/access_list.o").read_bytes()
    (served.home / "cut.o").write_bytes(whole[:len(whole) // 2])
    for program, words in [
            (build(served, "a", "return frame->headers[frame->psn];"),
             r"verifier refuses a.o: memory boundary violation at pc: \d+\n"),
            (build(served, "b", "while (*(volatile uint32_t *)&frame->psn); return 0;"),
             "verifier refuses b.o: .*loop"),
            (build(served, "c", "return *(int *)frame->now_ns;"),
             "verifier refuses c.o: .*pointer"),
            (build(served, "d", "return seen++;", "int seen;"), "uses a global variable"),
            (build(served, "e", "return 0;", 'UROCE_COUNTER_NAMES("a\\"b");'), "name of counter 0"),
            (build(served, "f", "return 0;", "#undef UROCE_PIPELINE\n#define UROCE_PIPELINE"),
             "no function that is marked"),
            ("a.c", "not an eBPF object: make one with clang"), ("cut.o", "cut.o"),
            ("/bin/true", "not an eBPF object"), ("absent.o", "cannot read absent.o")]:
        assert re.search(words, served.run(f"uroce pipeline load {program}", 1))
    load.advance()
    load.stop()
    assert counters(served)["read_responses"] > 3
    assert served.stat()["port"]["counters"]["drop_by_pipeline"] == 1


def test_it_is_refused_while_a_program_could_bypass_it(served):
    watcher = served.start("uroce run -- failover events")
    read_line(watcher)
    command = f"uroce pipeline load {served.installed}/apps/access_list.o"
    assert f"process {watcher.pid} runs its own engine" in served.run(command, 1)
    watcher.kill()
    wait_until(lambda: served.start(command).wait() == 0)
    assert "pipeline" in served.run("uroce run --engine program true", 1)
