# SPDX-License-Identifier: BSD-3-Clause
"""Options are declared once for every use; and uroce runs the programs that hold its commands."""

import json
import re
import shutil

import pytest

from support import BENCH, BUILD, UROCE, output, run

COMMANDS = {"analyze": [], "bench": [], "capture": [], "demo": [], "doctor": [], "perf": [],
            "kv": ["bench", "del", "get", "host", "put", "serve"], "pktgen": ["sink"], "run": [],
            "serve": [], "sim": [], "stat": [], "switch": [], "txn": ["serve"]}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_man_page_and_the_help_list_the_same_options(command):
    helps = "".join(output(UROCE, command, *words.split(), "--help")
                    for words in ["", *COMMANDS[command]])
    page = (BUILD / f"doc/uroce-{command}.1").read_text().replace("\\-", "-")
    listed = re.findall(r"^  (--\S+)", helps, re.M)
    assert listed and listed == re.findall(r"^\\fB(--\S+)\\fR", page, re.M)


@pytest.mark.parametrize("arguments, words", [
    ("doctor --ds 99", "--dscp takes"), ("doctor --ds=99", "--dscp takes"),
    ("doctor --rpg_min x", "rpg_min_dec_fac"), ("doctor --rpg_min_r x", "rpg_min_rate"),
    ("doctor --clamp_tgt_rate_ x", "clamp_tgt_rate_after_time_inc"),
    ("doctor --c x", "--c is not an option"), ("doctor --rpg", "--rpg needs a value"),
    ("doctor extra --js=1", "--js=1: that option takes no value"),
    ("doctor --json -xy", "-x is not an option"), ("doctor --hlep", "perhaps --help"),
    ("analyze -- --json b", "unexpected argument 'b'"),
    ("kv del -- -a -b", "unexpected argument '-b'"),
    ("sim --senders 0 incast", "--senders takes"), ("sim --senders 0 none", "the scenario is"),
])
def test_abbreviations_operands_and_errors(arguments, words):
    done = run(UROCE, *arguments.split())
    assert done.returncode == 2 and words in done.stderr


def test_a_flag_overrides_the_file_wherever_it_stands(tmp_path):
    (tmp_path / "a.ini").write_text("[pktgen]\ncount = 3\nto = 192.0.2.1\nip = 192.0.2.2\n")
    for words, frames in ("--config a.ini", 3), ("--count 5 --config a.ini", 5):
        text = output(UROCE, "pktgen", *words.split(), "--pcap", "a.pcap", "--json", cwd=tmp_path)
        assert json.loads(text)["frames"] == frames


def test_the_daemons_program_holds_no_benchmark_and_no_generator():
    pattern = re.compile(r" (?:tpcc|memcached|pktgen)_\w+")
    assert pattern.search(output("nm", BUILD / BENCH)) and not pattern.search(output("nm", UROCE))


@pytest.mark.parametrize("command, program", [
    ("perf", "uroce-bench"), ("kv bench", "uroce-bench"), ("pktgen", "uroce-pktgen")])
def test_a_program_that_cannot_be_run_is_named(tmp_path, command, program):
    uroce = shutil.copy(UROCE, tmp_path)
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps" / program).touch()
    done = run(uroce, *command.split())
    assert done.returncode == 1 and f"cannot run {tmp_path}/apps/{program}" in done.stderr

    (tmp_path / "apps" / program).unlink()
    done = run(uroce, *command.split(), "--help")
    # It still works on a machine that has uroce installed.
    assert done.stdout.startswith(f"Usage: uroce {command}") or (
        done.returncode == 1 and f"uroce {command}: {program} is not in" in done.stderr)


@pytest.mark.programs
def test_an_installed_uroce_and_its_programs_find_each_other(host, prefix):
    assert [path.name for path in (prefix.path / "bin").iterdir()] == ["uroce"]
    assert "verified" in host.run("uroce perf write --iters 1", **prefix.env)
    # With no --port the sink needs a daemon, so uroce-pktgen has to run uroce.
    assert "untouched" in host.run("uroce pktgen sink --from 127.0.0.1 --seconds 0.01",
                                   **prefix.env)
