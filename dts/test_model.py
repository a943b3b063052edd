# SPDX-License-Identifier: BSD-3-Clause
"""The rings' memory ordering, checked by spin with the orders that the C source really has."""

import re

import pytest

from support import ROOT, output

FUNCTIONS = {
    "doorbell": ["uroce_ring_has_room", "uroce_ring_publish", "uroce_ring_count",
                 "uroce_ring_release", "uroce_work_publish", "uroce_work_listen"],
    "notify": ["uroce_ring_publish", "uroce_ring_count", "uroce_notify_arm", "uroce_notify_take"],
}
WEAKER = {"acquire": ["relaxed"], "release": ["relaxed"], "acq_rel": ["acquire", "release"]}


def orders_in_source(model):
    source = "".join(path.read_text() for path in (ROOT / "lib/queue").glob("*.h"))
    return {name: re.search(rf"^{name}\(.*?memory_order_(\w+)", source, re.M | re.S).group(1)
            for name in FUNCTIONS[model]}


def errors_found(model, orders, directory):
    output("spin", "-a", *[f"-D{name}={order}" for name, order in orders.items()],
           ROOT / f"test/model/{model}.pml", cwd=directory)
    output("gcc", "-w", "-DSAFETY", "-DCOLLAPSE", "-DVECTORSZ=2048", "-o", "pan", "pan.c",
           cwd=directory)
    report = output(directory / "pan", "-m100000", cwd=directory)
    errors = int(re.search(r"errors: (\d+)", report).group(1))
    assert errors or not re.search("too small|not completed|out of memory", report)
    assert "HISTORY" not in report and "<12" not in report
    return errors


@pytest.mark.parametrize("model", FUNCTIONS)
def test_the_protocol_holds(model, tmp_path):
    assert errors_found(model, orders_in_source(model), tmp_path) == 0


@pytest.mark.parametrize("model, name, weaker", [
    (model, name, weaker) for model in FUNCTIONS
    for name, order in orders_in_source(model).items() for weaker in WEAKER[order]])
def test_no_order_could_be_weaker(model, name, weaker, tmp_path):
    assert errors_found(model, {**orders_in_source(model), name: weaker}, tmp_path) == 1
