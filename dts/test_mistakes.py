# SPDX-License-Identifier: BSD-3-Clause
"""What --strict and memcheck find in programs/mistakes.c, and what they leave alone."""

import pytest

REFUSED = 3


@pytest.mark.parametrize("job, error, rule", [
    ("never-signals", "ENOMEM", "signal more often"),
    ("reads-deeply", "EINVAL", "a ConnectX allows 16"),
    ("inlines-much", "EINVAL", "at most 828"),
    ("gathers-more-than-it-asked", "EINVAL", "max_send_sge is 2"),
    ("pins-much", "ENOMEM", "'ulimit -l' allows 1024"),
    ("reuses-an-address", "EFAULT", "has been unmapped"),
])
def test_only_strict_refuses_and_it_names_the_rule(served, job, error, rule):
    assert served.job(f"mistakes {job}") == ""
    text = served.run(f"uroce run --strict -- mistakes {job}", REFUSED)
    assert text.startswith(f"{error}\nuroce --strict: ") and rule in text


def test_memory_that_is_freed_while_registered_is_reported(served):
    assert served.job("mistakes frees-before-deregistering") == ""
    assert "unmapped while it is registered" in served.run(
        "uroce run --strict -- mistakes frees-before-deregistering")


@pytest.mark.parametrize("command", ["mistakes signals-in-time", "mistakes uses-the-heap",
                                     "mistakes unlocks-its-memory",
                                     "streams both-ways", "features device-memory"])
def test_a_right_program_passes(served, command):
    assert served.run(f"uroce run --strict --expect-traffic -- {command}") == ""


def test_the_seed_varies_the_order_between_queues_and_never_within_one(served):
    def order(options):
        return served.run(f"uroce run {options} -- mistakes trusts-the-order")

    assert order("") == "ab" * 32
    assert len({order(""), order("--strict"), order("--strict --seed 2")}) == 3


@pytest.mark.programs
@pytest.mark.parametrize("command", ["ib_write_bw -F -n 500", "ib_read_bw -F -n 500",
                                     "ib_send_bw -F -n 500 -e", "ibv_srq_pingpong -g 0 -c"])
def test_programs_that_pass_on_an_rnic_pass(served, command):
    served.env["UROCE_STRICT"] = "7"
    text, packets = served.pair(command, f"{command} localhost")
    assert "--strict" not in text and packets >= 500


@pytest.mark.programs
def test_memcheck_is_quiet_and_sees_the_programs_own_errors(served):
    valgrind = "valgrind -q --error-exitcode=9"
    for command in ["mistakes uses-the-heap", "mistakes destroys-after-closing",
                    "streams nonblocking", "features device-memory"]:
        assert served.job(f"{valgrind} {command}") == ""
    assert served.packets() > 0
    # Valgrind may warn that it does not know mlock2(), so only its status is checked.
    served.job(f"{valgrind} mistakes destroys-after-closing", UROCE_STRICT="1")
    text = served.job(f"{valgrind} mistakes reads-what-never-came", status=9)
    assert text.count("uninitialised") == 1 and "reads_what_never_came" in text
