# SPDX-License-Identifier: BSD-3-Clause
"""The manual is true: its shell blocks run, its links lead somewhere, its tables match the code."""

import re

import pytest

from support import BUILD, IS_ROOT, ROOT, UROCE, output

PAGES = [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]


def blocks(page):
    found = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert found
    return "".join(found)


def follow(host, script, **options):
    """Runs a page's script. It writes to a file, since its background jobs would hold a pipe."""
    (host.home / "page.sh").write_text(f"exec > page.log 2>&1\n{script}")
    process = host.start("bash -ex page.sh", **options)
    process.communicate(timeout=600)
    text = (host.home / "page.log").read_text()
    assert process.returncode == 0, text[-3000:]
    return text


def test_every_getting_started_page_is_run_here():
    assert [page.stem for page in PAGES if "```sh" in page.read_text()] == [
        "README", "lab", "nvme", "start-dpu", "start-operator", "start-programs", "start-research"]


@pytest.mark.programs
@pytest.mark.alone
def test_the_readme(host, installed):
    demo, tests, *rest = blocks("README.md").splitlines()
    # CI runs './dev test' itself. test_roots.py runs both lines on a bare system.
    assert tests.split("#")[0].strip() in (ROOT / ".ci/run").read_text().splitlines()
    assert "WRITE" in output("sh", "-c", demo, cwd=ROOT)
    (host.home / "build").symlink_to(installed)
    assert re.search(r"^ 65536 ", follow(host, "\n".join(rest)), re.M)


@pytest.mark.programs
@pytest.mark.parametrize("page, words", [
    ("programs", ["uroce0", "server DISCONNECT EVENT"]),
    ("dpu", ["\nhello", "run number 1", "a batch of 3", "yes"]),
    ("research", ["fairness", "rpg_ai_rate", "consistent"]),
])
def test_getting_started(host, prefix, page, words):
    text = follow(host, blocks(f"doc/start-{page}.md"), **prefix.env)
    assert [word for word in words if word not in text] == []


@pytest.mark.programs
def test_the_nvme_page(host, prefix):
    assert re.search(r"yes\n(?s:.*)write +[1-9]", follow(host, blocks("doc/nvme.md"), **prefix.env))


@pytest.mark.programs
def test_the_labs_page(host, prefix):
    host.user = host.user if IS_ROOT else []
    assert follow(host, blocks("doc/lab.md"), **prefix.env).count("ping data: rdma-ping-2") == 2


@pytest.mark.programs
def test_getting_started_as_an_operator(hosts, prefix):
    near, far = hosts
    for number, host in enumerate(hosts, 1):
        host.sh("ip link delete d0; ip link set wire down name eth0; ip address flush eth0;"
                f"ip link set eth0 up; ip address add 192.0.2.{number}/24 dev eth0")
    far.serve("--port af_packet:eth0")
    far.wait_for_listener(far.start("uroce run -- rping -s -P"))
    text = follow(near, 'mount -t tmpfs none /run; sudo() { env "${@/#-E/--}"; }\n'
                  + blocks("doc/start-operator.md"), wrapper=["unshare", "-m"], **prefix.env)
    assert "192.0.2.2" in text.partition("+ uroce analyze")[2]
    assert re.search(r"rx_packets\S* [1-9]", (near.home / "uroce.prom").read_text())


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    for path in re.findall(r"`((?:lib|apps|drivers|include|dts|test)/[\w/.]+)`", page.read_text()):
        assert (ROOT / path).exists()
    assert page.name == "README.md" or f"(doc/{page.name})" in PAGES[0].read_text()


def test_the_references_leave_nothing_out():
    text = (ROOT / "doc/configuration.md").read_text()
    for row in output(UROCE, "sim", "settings").splitlines()[1:]:
        name, *rest = row.split(maxsplit=4)
        assert f"| `{name}` | {' | '.join(rest)} |" in text
    keys = re.findall(r"^  --([a-z-]+)=", output(UROCE, "serve", "--help"), re.M)
    assert "port" in keys
    for key in keys:
        assert key == "config" or f"| `{key}` |" in text
    for command in re.findall(r"^  ([a-z]+)  ", output(UROCE, "--help"), re.M):
        assert f"`uroce {command}" in (ROOT / "doc/commands.md").read_text()
        assert (BUILD / f"doc/uroce-{command}.1").exists()
