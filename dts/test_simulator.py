# SPDX-License-Identifier: BSD-3-Clause
"""Random programs on random networks, and that their check bites."""

import json

import pytest

from support import BENCH, BUILD, ROOT, output, run, with_bug

RANDOM = BUILD / "test/random"
SEEDS = 2000


@pytest.mark.slow
def test_ten_thousand_seeds_pass_and_reach_every_operation_error_and_mishap():
    summary, *counts = output(RANDOM, 1, 5 * SEEDS).splitlines()
    assert summary.startswith("10000 seeds passed")
    assert len(counts) == 14 + 9 + 6 and all(int(line.split()[0]) > 50 for line in counts)


def test_a_seed_replays_every_frame_at_the_same_time():
    assert output(RANDOM, 77, 50) == output(RANDOM, 77, 50) != output(RANDOM, 78, 50)


@pytest.mark.slow
def test_the_general_paths_alone_send_the_same_frames_at_the_same_times():
    assert output(RANDOM, 1, SEEDS) == output(RANDOM, 1, SEEDS, "general")


@pytest.mark.slow
def test_a_planted_bug_that_needs_another_requester_is_caught_by_a_conversation(tmp_path):
    program = with_bug("test/unit", "lib/transport/execute.c", "if (is_acked && ack_req)", "if (0)",
                       tmp_path)
    done = run(program, "--filter", "responder/*")
    assert done.returncode == 1 and "a_run_is_acknowledged" in done.stderr


BUGS = {
    "a run of SENDs leaves its receives posted": ("execute.c", "target->rq->ring.index++;", ""),
    "a run of atomics loses its results": (
        "completer.c", "request->original = pkt->hdr.original;",
        "if (!one_sge) request->original = pkt->hdr.original;"),
    "a header template outlives its run": (
        "response.c", "if (shape != run.shape)", "if ((uint8_t)shape != (uint8_t)run.shape)"),
    "a duplicate atomic is executed again": (
        "responder.c", "uroce_resp_res_replay(qp, pkt, psn);",
        "{ uint32_t e = qp->resp.expected_psn; qp->resp.expected_psn = psn;"
        "if (pkt->info->op == UROCE_OP_FETCH_ADD) uroce_execute(qp, pkt);"
        "else uroce_resp_res_replay(qp, pkt, psn); qp->resp.expected_psn = e; }"),
    "a packet after a gap is executed": (
        "responder.c", "if (uroce_unlikely(psn != resp->expected_psn))",
        "if (psn == resp->expected_psn + 1) resp->expected_psn++;"
        "if (psn != resp->expected_psn)"),
    "a buffered request is executed out of order": (
        "responder.c", "if (uroce_psn_before(resp->expected_psn, ooo->psn)) {",
        "if (ooo->psn == resp->expected_psn + 1) resp->expected_psn++;"
        "if (uroce_psn_before(resp->expected_psn, ooo->psn)) {"),
    "a buffered packet's memory is reused before the flush": (
        "ooo.c", "TAILQ_INSERT_HEAD(&pool->released,", "TAILQ_INSERT_HEAD(&pool->free,"),
    "the pacer forgets a QP": ("congestion.c", "\t\turoce_requester_wake(qp);", "{}"),
    "an ACK completes a READ": (
        "completer.c", "if (req->rd_atomic_pending == 0)", "if (req->rd_atomic_pending <= 1)"),
    "a resumed READ starts at its first address": ("requester.c", "hdr.va += offset;", ""),
    "the PSN does not wrap": (
        "responder.c", "uroce_psn_near(resp->expected_psn, pkt->hdr.psn)", "pkt->hdr.psn"),
    "the fence is ignored": ("admit.h", "if (!fast && (flags & IBV_SEND_FENCE) &&", "if (0 &&"),
    "a duplicate is not acknowledged": (
        "responder.c", "if (pkt->info->op == UROCE_OP_SEND || pkt->info->op == UROCE_OP_WRITE)",
        "if (0)"),
    "the retry count is never reloaded": (
        "recovery.c", "recovery->retries_left = qp->retry_cnt;\n\trecovery->rnr", "recovery->rnr"),
    "an RNR wait never ends": (
        "recovery.c", "state = UROCE_RECOVERY_GO_BACK_N;\n\t\turoce_requester_wake(qp);",
        "state = UROCE_RECOVERY_RNR_WAIT;"),
    "a failed copy is reported as a success": (
        "receive.c", "if (uroce_unlikely(stream->failed) &&", "if (0 &&"),
    "a response that faults on the fast path is never sent": (
        "response.c", "res->high_psn = res->first_psn;\n\t\t\tres->pending = true;",
        "res->high_psn = res->first_psn;"),
    "UC goes on after a gap": (
        "responder.c", "psn != resp->expected_psn || resp->message == UROCE_OP_NONE",
        "resp->message == UROCE_OP_NONE"),
    "an invalidated memory window still works": (
        "keys.c", "\turoce_mw_unbind(mw);\n\treturn true;",
        "uint32_t a = mw->access; uint64_t l = mw->length; uroce_mw_unbind(mw);"
        "mw->access = a; mw->length = l; return true;"),
    "frames are cancelled by PSN and not by position": (
        "tx.h", "pending->index >= stream->failed_frame",
        "!uroce_psn_before(pending->psn, stream->failed_seq)"),
    "a request is buffered after any gap": (
        "ooo.c", "uroce_psn_before(missing_psn + UROCE_OOO_MAX_GAP, psn) ||", ""),
    "a response is buffered after any gap": (
        "completer.c", "pkt, first_unanswered_psn(qp), psn);", "pkt, psn, psn);"),
    "a packet is buffered for ever": (
        "ooo.c", "now_ns - first->since_ns > UROCE_OOO_LIFETIME_NS", "0"),
    "the READ depth is not rounded up": (
        "qp_modify.c", "uroce_round_up_pow2(attr->max_dest_rd_atomic)",
        "attr->max_dest_rd_atomic"),
}
# For a bug in a header: the file that uses the changed code, and its first include.
USERS = {"tx.h": ("output.c", '#include "transport/roles.h"'),
         "admit.h": ("requester.c", '#include "transport/admit.h"')}


def plant(name, old, new, directory):
    if name in USERS:
        # The changed header goes first in that file, and its guard keeps the real one out.
        header = (ROOT / "lib/transport" / name).read_text()
        assert header.count(old) == 1
        name, include = USERS[name]
        old, new = include, header.replace(old, new) + include
    layer = "core" if name == "keys.c" else "transport"
    return with_bug("test/random", f"lib/{layer}/{name}", old, new, directory)


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.slow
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
    return with_bug(BENCH, "lib/transport/input.c", "uroce_qp_mark_dirty(core);",
                    "uint32_t n = pkt->hdr.payload_len; if (n) ((uint8_t *)pkt->payload)[n - 1]++;"
                    "((struct uroce_packet *)pkt)->hdr.original++;"
                    "uroce_qp_mark_dirty(core);", tmp_path_factory.mktemp("damaging"))
