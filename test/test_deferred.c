/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies that are put off, and then fail. */
#include "talk.h"
#include "verbs/data_path.h"

TestSuite(deferred, .timeout = 60);

TestBothWays(deferred, a_read_and_an_atomic_see_the_writes_before_them)
{
	talk_start(.deferred = true);
	inject("WRITE_ONLY psn=0 fill=0; FETCH_ADD psn=1 add=3; WRITE_ONLY psn=2 at=8; "
	       "READ_REQUEST psn=3 dma=16");
	expect("ATOMIC_ACK orig=0; READ_ONLY from=0");
	cr_assert(*talk_word(0) == 3 && talk_filled(8, 16, TALK_FILL));
	talk_close();
}

TestBothWays(deferred, nothing_after_a_failed_write_happens_or_is_acknowledged)
{
	talk_start(.deferred = true);
	talk_unmap(1000, 1001);
	post("RECV at=100; RECV at=2000");
	inject("SEND_ONLY psn=0; READ_REQUEST psn=1; WRITE_ONLY psn=2 at=1000; WRITE_ONLY psn=3 "
	       "at=3000; SEND_ONLY psn=4 ack;"
	       "READ_REQUEST psn=5; FETCH_ADD psn=6 at=4000 add=1");
	expect("READ_ONLY psn=1; NAK_OPERATION psn=2");
	completes("1 SUCCESS; 2 WR_FLUSH_ERR");
	raises("QP_FATAL");
	cr_assert(talk_untouched(108, TALK_MEMORY));
	talk_close();
}

TestBothWays(deferred, the_receive_that_could_not_be_filled_says_so)
{
	static const char *const endings[] = {"SEND_LAST psn=2; SEND_ONLY psn=3",
					      "SEND_MIDDLE psn=2"};

	for (size_t i = 0; i < UROCE_DIM(endings); i++) {
		talk_start(.deferred = true);
		talk_unmap(300, 301);
		post("RECV; RECV at=2000");
		inject("SEND_FIRST psn=0; SEND_MIDDLE psn=1; %s", endings[i]);
		expect("NAK_OPERATION psn=1");
		completes("1 LOC_PROT_ERR; 2 WR_FLUSH_ERR");
		raises("QP_FATAL");
		talk_close();
	}
}

TestBothWays(deferred, a_run_of_sends_stops_at_the_one_that_faults)
{
	talk_start(.deferred = true);
	uroce_sim_mem_copy_at_once(&talk.mem);
	talk_unmap(2000, 2001);
	post("RECV; RECV at=1000; RECV at=2000; RECV at=3000");
	inject("SEND_ONLY psn=0; SEND_ONLY psn=1; SEND_ONLY psn=2; SEND_ONLY psn=3 ack");
	expect("NAK_OPERATION psn=2");
	completes("1 SUCCESS; 2 SUCCESS; 3 LOC_PROT_ERR; 4 WR_FLUSH_ERR");
	raises("QP_FATAL");
	cr_assert(talk_untouched(2000, TALK_MEMORY));
	talk_close();
}

TestBothWays(deferred, a_response_that_could_not_be_read_is_not_sent)
{
	talk_start(.deferred = true);
	talk_unmap(300, 301);
	inject("READ_REQUEST psn=0 dma=768; WRITE_ONLY psn=3 at=5000 ack");
	expect("READ_FIRST psn=0 from=0; NAK_OPERATION psn=1");
	raises("QP_FATAL");
	talk_close();
}

/* The part that is asked for again goes first, so the frames behind it have lower PSNs. */
TestBothWays(deferred, no_response_is_sent_behind_a_replay_that_could_not_be_read)
{
	talk_start(.deferred = true);
	talk_unmap(300, 301);
	inject("READ_REQUEST psn=0 dma=768; READ_REQUEST psn=1 at=256 dma=256");
	expect("NAK_OPERATION psn=0");
	raises("QP_FATAL");
	talk_close();
}

TestBothWays(deferred, a_replay_that_was_read_is_sent_ahead_of_a_response_that_was_not)
{
	talk_start(.deferred = true);
	talk_unmap(0, 1);
	inject("READ_REQUEST psn=0 dma=768; READ_REQUEST psn=1 at=256 dma=256");
	expect("READ_LAST psn=1 from=256; NAK_OPERATION psn=0");
	raises("QP_FATAL");
	talk_close();
}

TestBothWays(deferred, a_failed_copy_is_acted_on_though_the_program_has_moved_its_tail_back)
{
	talk_start(.deferred = true);
	post("WRITE; WRITE at=100");
	expect("psn=0; psn=1");
	uroce_user_qp(talk.qp)->sq.index -= 2;
	uroce_publish_sends(talk.qp);
	talk_unmap(100, 101);
	inject("NAK_SEQUENCE psn=1");
	expect(NOTHING);
	completes("1 SUCCESS; 2 LOC_PROT_ERR");
	cr_assert_eq(talk_state(), IBV_QPS_ERR);
	talk_close();
}

TestBothWays(deferred, an_atomic_that_cannot_reach_its_word_is_refused)
{
	talk_start(.deferred = true);
	talk_unmap(0, 8);
	inject("FETCH_ADD psn=0 add=1");
	expect("NAK_OPERATION psn=0");
	raises("QP_FATAL");
	talk_close();
}

TestBothWays(deferred, a_request_that_could_not_be_read_is_not_sent_nor_any_after_it)
{
	talk_start(.deferred = true);
	talk_unmap(1300, 1301);
	post("SEND; WRITE at=1000 len=768; SEND inline");
	expect("SEND_ONLY psn=0 from=0; WRITE_FIRST psn=1 from=1000");
	inject("ACK psn=0");
	completes("1 SUCCESS; 2 LOC_PROT_ERR; 3 WR_FLUSH_ERR");
	cr_assert_eq(talk_counter("memory_faults"), 1);
	talk_close();
}

TestBothWays(deferred, an_unsignalled_read_that_could_not_be_placed_fails)
{
	talk_start(.deferred = true);
	talk_unmap(100, 101);
	post("READ; READ at=100 quiet; FAA at=200");
	talk_skip();
	inject("READ_ONLY psn=0; READ_ONLY psn=1; ATOMIC_ACK psn=2");
	completes("1 SUCCESS; 2 LOC_PROT_ERR; 3 WR_FLUSH_ERR");
	cr_assert(talk_untouched(8, TALK_MEMORY));
	talk_close();
}

TestBothWays(deferred, a_datagram_that_could_not_be_read_fails_alone)
{
	talk_start(.deferred = true, .type = IBV_QPT_UD);
	talk_unmap(100, 101);
	post("SEND; SEND at=100; SEND");
	expect("psn=0");
	completes("1 SUCCESS; 2 LOC_PROT_ERR; 3 WR_FLUSH_ERR");
	cr_assert_eq(talk_state(), IBV_QPS_SQE);
	talk_close();
}
