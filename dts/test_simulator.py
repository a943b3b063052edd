# SPDX-License-Identifier: BSD-3-Clause
"""Random programs on random networks, and that their check bites."""

import json

import pytest

from support import BENCH, BUILD, ROOT, output, run, with_bug

RANDOM = BUILD / "test/random"
SEEDS = 2000


def test_ten_thousand_seeds_pass_and_reach_every_operation_error_and_mishap():
    summary, *counts = output(RANDOM, 1, 5 * SEEDS).splitlines()
    assert summary.startswith("10000 seeds passed")
    assert len(counts) == 13 + 9 + 6 and all(int(line.split()[0]) > 50 for line in counts)


def test_a_seed_replays_every_frame_at_the_same_time():
    assert output(RANDOM, 77, 50) == output(RANDOM, 77, 50) != output(RANDOM, 78, 50)


def test_the_general_paths_alone_send_the_same_frames_at_the_same_times():
    assert output(RANDOM, 1, SEEDS) == output(RANDOM, 1, SEEDS, "general")


def test_a_planted_bug_that_needs_another_requester_is_caught_by_a_conversation(tmp_path):
    program = with_bug("test/unit", "lib/transport/input_runs.c", "if (ack_req) {", "if (0) {",
                       tmp_path)
    done = run(program, "--filter", "responder/*")
    assert done.returncode == 1 and "a_run_is_acknowledged" in done.stderr


BUGS = {
    "a run of SENDs leaves its receives posted": ("input_runs.c", "qp->rq->ring = ring;", ""),
    "a run of atomics loses its results": (
        "input_runs.c", "request->original = atomics ? hdr->original : 0;", ""),
    "a header template outlives its run": ("output_runs.c", "if (shape != run.shape) {",
                                           "if ((uint8_t)shape != (uint8_t)run.shape) {"),
    "a duplicate atomic is executed again": (
        "responder.c", "uroce_resp_res_replay(qp, pkt, psn);",
        "{ uint32_t e = resp->expected_psn; resp->expected_psn = psn;"
        "if (pkt->info->op == UROCE_OP_FETCH_ADD) uroce_execute(qp, pkt);"
        "else uroce_resp_res_replay(qp, pkt, psn); resp->expected_psn = e; }"),
    "a packet after a gap is executed": (
        "responder.c", "if (uroce_unlikely(psn != resp->expected_psn))\n",
        "if (psn == resp->expected_psn + 1) resp->expected_psn++;"
        "if (psn != resp->expected_psn)"),
    "a held request is executed before its turn": (
        "responder.c", "if (uroce_psn_before(resp->expected_psn, ooo->psn)) {",
        "if (ooo->psn == resp->expected_psn + 1) resp->expected_psn++;"
        "if (uroce_psn_before(resp->expected_psn, ooo->psn)) {"),
    "a held packet's buffer is reused before the flush": (
        "ooo.c", "TAILQ_INSERT_HEAD(&pool->released,", "TAILQ_INSERT_HEAD(&pool->free,"),
    "the pacer forgets a QP": (
        "congestion.c", "\t\turoce_requester_wake(qp);", "{}"),
    "an ACK completes a READ": (
        "completer.c", "if (req->rd_atomic_pending == 0)", "if (req->rd_atomic_pending <= 1)"),
    "a resumed READ starts at its first address": ("requester.c", "hdr.va += offset;", ""),
    "the PSN does not wrap": (
        "responder.c", "uroce_psn_near(resp->expected_psn, pkt->hdr.psn)", "pkt->hdr.psn"),
    "the fence is ignored": ("requester.c", "if ((flags & IBV_SEND_FENCE) &&", "if (0 &&"),
    "a duplicate is not acknowledged": (
        "responder.c", "if (pkt->info->op == UROCE_OP_SEND || pkt->info->op == UROCE_OP_WRITE)",
        "if (0)"),
    "the retry count is never reloaded": (
        "retry.c", "req->retries_left = qp->retry_cnt;\n\treq->rnr", "req->rnr"),
    "an RNR wait never ends": (
        "retry.c", "req->rnr_waiting = false;\n\t\turoce_requester_wake(qp);", ""),
    "a failed copy is reported as a success": (
        "receive.c", "if (uroce_unlikely(stream->failed) &&", "if (0 &&"),
    "UC goes on after a gap": (
        "responder.c", "psn != resp->expected_psn || resp->message == UROCE_OP_NONE",
        "resp->message == UROCE_OP_NONE"),
    "an invalidated window still works": (
        "keys.c", "\turoce_mw_unbind(mw);\n\treturn true;",
        "uint32_t a = mw->access; uint64_t l = mw->length; uroce_mw_unbind(mw);"
        "mw->access = a; mw->length = l; return true;"),
    "frames are dropped by PSN and not by place": (
        "tx.h", "note->index >= stream->failed_frame",
        "!uroce_psn_before(note->psn, stream->failed_psn)"),
    "holding has no bound on reach": (
        "ooo.c", "uroce_psn_before(missing_psn + UROCE_OOO_MAX_GAP, psn) ||", ""),
    "holding has no bound on the reach of a response": (
        "completer.c", "pkt, first_unanswered_psn(req), psn);", "pkt, psn, psn);"),
    "holding has no bound on age": (
        "ooo.c", "now_ns - first->since_ns > UROCE_OOO_LIFETIME_NS", "0"),
    "the READ depth is not rounded up": (
        "qp_modify.c", "uroce_round_up_pow2(attr->max_dest_rd_atomic)",
        "attr->max_dest_rd_atomic"),
}


def plant(name, old, new, directory):
    if name.endswith(".h"):
        # The changed header goes first in the file that uses it, and its guard keeps the real out.
        header = (ROOT / "lib/transport" / name).read_text()
        assert header.count(old) == 1
        include = '#include "transport/roles.h"'
        name, old, new = "transport.c", include, header.replace(old, new) + include
    return with_bug("test/random", f"lib/transport/{name}", old, new, directory)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, tmp_path):
    done = run(plant(*BUGS[bug], tmp_path), 1, SEEDS)
    print(done.stdout)
    assert done.returncode == 1 and "replay it with" in done.stdout


@pytest.mark.parametrize("arguments", ["write", "send", "read", "faa", "send --lat",
                                       "send --transport ud"])
def test_perf_notices_a_wrong_byte(arguments, damaging_uroce):
    done = run(damaging_uroce, "perf", *arguments.split(), "--iters", 10, "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["verified"] is False


@pytest.fixture(scope="module")
def damaging_uroce(tmp_path_factory):
    """Changes the last byte of a packet's payload after its ICRC has been checked."""
    return with_bug(BENCH, "lib/transport/qp.c", "\t\turoce_qp_mark_dirty(qp);\n\t\tif (pkt->info",
                    "uint32_t n = pkt->hdr.payload_len; if (n) ((uint8_t *)pkt->payload)[n - 1]++;"
                    "((struct uroce_packet *)pkt)->hdr.original++;"
                    "uroce_qp_mark_dirty(qp); if (pkt->info", tmp_path_factory.mktemp("damaging"))
