# SPDX-License-Identifier: BSD-3-Clause
"""The rings' memory ordering, checked by spin with the orders that the C source really has."""

import re

import pytest

from support import ROOT, output

pytestmark = pytest.mark.slow
FUNCTIONS = {
    "doorbell": ["uroce_ring_has_room", "uroce_ring_publish", "uroce_ring_count",
                 "uroce_ring_release", "uroce_work_publish", "uroce_work_listen"],
    "notify": ["uroce_ring_publish", "uroce_ring_count", "uroce_notify_arm", "uroce_notify_take"],
    "shm": ["uroce_shm_publish", "next_len", "uroce_shm_release", "uroce_shm_consumed", "take_flag",
            "set_flag"],
}
WEAKER = {"acquire": ["relaxed"], "release": ["relaxed"], "acq_rel": ["acquire", "release"],
          "seq_cst": ["acq_rel"]}


def orders_in_source(model):
    """The first order in each function that is not relaxed."""
    paths = [*(ROOT / "lib/queue").glob("*.h"), ROOT / "lib/shm/ring.c"]
    source = "".join(path.read_text() for path in paths)
    bodies = {name: re.search(rf"^{name}\(.*?^}}", source, re.M | re.S)[0]
              for name in FUNCTIONS[model]}
    return {name: [*re.findall(r"memory_order_(?!relaxed)(\w+)", body), "relaxed"][0]
            for name, body in bodies.items()}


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
