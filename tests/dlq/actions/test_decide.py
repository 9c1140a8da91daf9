"""The decisions of a requeue, against a simulated queue and consumer on a simulated clock."""

from collections import Counter, deque

from hypothesis import given, settings
from hypothesis import strategies as st

from dlq.actions.engine import decide, steps, window
from dlq.actions.engine.decide import Facts, Route, WaveFacts
from dlq.brokers.backlog import Backlog
from dlq.brokers.monitor import Destination, Evidence, Progress, Sends
from dlq.entries.order import Queued

STEP_SECONDS = 0.02
WATCH_SECONDS = 2
ENTRY = Queued(0, 1, 1, None, None, "orders", 0, 0, True)


class Run:
    """One action, its destination and its collector. A broken consumer rejects at once, or hangs."""

    def __init__(self, total, rate, limit=None, breaks_after=None, hangs=False, blind=False, lag=1.0):
        self.rate, self.limit, self.breaks_after, self.hangs = rate, limit, breaks_after, hangs
        self.blind, self.lag = blind, lag
        self.unsent, self.queue, self.bounces = total, deque(), deque()
        self.handled, self.dropped, self.credit, self.idle, self.most_waiting = 0, 0, 0.0, 0.0, 0
        self.facts = Facts(1_000.0, "running", total=total, patience=30)
        self.waves, self.reason = [], ""
        self.restart_ramp(accepted=False)

    @property
    def left(self):
        return self.facts.total - self.unsent

    def restart_ramp(self, accepted):
        flow = window.Flow(1, "orders", self.facts.now, Sends())
        self.route = Route("k", "orders", "dlq", flow, Destination(max_length=self.limit), WATCH_SECONDS, 0)
        self.route.accepted = accepted
        self.facts.first_wave, self.facts.waves, self.facts.state = len(self.waves) + 1, [], "running"

    def until_rest(self, pause_at=None):
        while self.facts.state == "running":
            if pause_at is not None and self.left >= pause_at and self.unsent:
                pause_at = None
                self.pass_time(10)
                self.restart_ramp(self.route.accepted)
            self.apply(decide.decide(self.look()))
            assert self.facts.now < 50_000
        return self

    def look(self):
        facts, flow = self.facts, self.route.flow
        self.route.read_until = facts.now - self.lag
        while self.bounces and self.bounces[0][0] <= self.route.read_until:
            _, wave, place = self.bounces.popleft()
            wave.counts += Counter(bounced=1)
            wave.counts -= Counter(sent=1)
            wave.failed_places = [place, *wave.failed_places][: decide.FAILURES_IN_A_RUN]
        window.check(flow, self.route.read_until, facts.now)
        backlog = flow.sends.backlogs.setdefault("all", Backlog())
        backlog.update(flow.sends.take_count(), len(self.queue), 0, facts.now)
        seen = Progress(
            Evidence.EMPTIED, backlog.waiting, not backlog.batches, len(self.queue), backlog.handled
        )
        window.observe(flow, seen, facts.total, facts.now)
        facts.routes, facts.route_of = {"k": self.route}, {"orders": "k"}
        facts.queued, facts.next_entries = (
            bool(self.unsent),
            [ENTRY._replace(id=n) for n in range(min(self.unsent, 500))],
        )
        return facts

    def apply(self, step):
        facts, wave = self.facts, self.facts.waves[-1] if self.facts.waves else None
        match step:
            case steps.StartWave():
                self.waves.append(WaveFacts(step.number, step.size, facts.now))
                facts.waves.append(self.waves[-1])
                window.start_wave(self.route.flow, facts.now)
            case steps.Send():
                self.send(wave, len(step.entries))
            case steps.CloseWave():
                wave.sent_at = facts.now
            case steps.StartWatch():
                assert not self.queue
                wave.consumed_at, wave.watch_seconds = facts.now, step.seconds
            case steps.PassWave():
                assert not (self.queue or self.bounces)
                wave.ended = True
            case steps.Halt() | steps.Finish():
                facts.state, self.reason = "halted" if isinstance(step, steps.Halt) else "done", step.reason
        self.pass_time(STEP_SECONDS + (step.seconds if isinstance(step, steps.Wait) else 0))

    def send(self, wave, count):
        if blind := self.blind and not self.route.accepted:
            count = min(count, decide.FIRST_WAVE - self.route.flow.blind)
        self.queue.extend((wave, wave.tried + place) for place in range(count))
        while self.limit and len(self.queue) > self.limit:
            self.queue.popleft()
            self.dropped += 1
        self.unsent, self.most_waiting = self.unsent - count, max(self.most_waiting, len(self.queue))
        wave.counts["sent"] += count
        window.add_sent(self.route.flow, [""] * count, count * blind, wave.number, self.facts.now)

    def pass_time(self, seconds):
        self.facts.now += seconds
        self.credit += seconds * self.rate
        while self.queue:
            if self.breaks_after is None or self.handled < self.breaks_after:
                if self.credit < 1:
                    break
                self.credit, self.handled = self.credit - 1, self.handled + 1
                self.queue.popleft()
            elif self.hangs:
                break
            elif self.blind:
                self.queue.popleft()
            else:
                self.bounces.append((self.facts.now, *self.queue.popleft()))
        if not self.queue:
            self.idle += self.credit / self.rate * bool(self.waves and not self.waves[-1].sent_at)
            self.credit = 0


def test_what_others_have_put_in_a_capped_queue_counts_toward_its_limit():
    flow, capped = window.Flow(1, "orders", 0, Sends()), Destination(max_length=100)
    for flow.depth, free in ((0, 50), (85, 5), (90, 0)):
        assert window.room(flow, capped, ramp=False).free == free


def test_a_wave_does_not_pass_while_a_slow_collector_has_yet_to_store_its_bounces():
    run = Run(100, 40, breaks_after=0, lag=4 * WATCH_SECONDS).until_rest()
    assert (run.facts.state, run.left) == ("halted", 5)


def test_a_slow_collector_holds_a_wave_back_from_a_consumer_that_breaks():
    run = Run(20_000, 300, breaks_after=1_000, lag=10).until_rest()
    assert run.facts.state == "halted"
    assert run.left < 2_000


def test_a_thousand_unknown_outcomes_halt_even_without_waves():
    waves = [WaveFacts(1, None, 0, counts=Counter(sent=50_000, unknown=count)) for count in (999, 1_000)]
    assert [bool(decide.failure(wave, ramp=False)) for wave in waves] == [False, True]


def test_a_single_wave_ends_once_five_have_gone_where_failures_cannot_be_seen():
    run = Run(8, 40, blind=True)
    while not run.left:
        run.apply(decide.decide(run.look()))
    assert isinstance(decide.decide(run.look()), steps.CloseWave)


rates = st.sampled_from([3, 40, 300, 500, 2_000])
lags = st.floats(0.1, 1.5)


@settings(max_examples=25)
@given(rates, st.integers(1, 12), st.none() | st.integers(1, 1_000), lags, st.none() | st.integers(0, 700))
def test_a_healthy_consumer_gets_everything_in_watched_waves_and_no_queue_overflows(
    rate, seconds, limit, lag, pause_at
):
    total = min(rate * seconds, 200 * (limit or 1_000))
    run = Run(total, rate, limit, lag=lag).until_rest(pause_at)
    assert (run.facts.state, run.reason, run.handled, run.dropped) == ("done", "", total, 0)
    assert run.most_waiting <= max(window.SMALLEST_WINDOW, 1.5 * rate)
    assert [wave.tried for wave in run.facts.waves] == decide.plan(total, True) or pause_at is not None
    assert all(wave.ended for wave in run.facts.waves)


@settings(max_examples=25)
@given(rates, st.floats(0, 4), st.booleans(), lags)
def test_a_consumer_that_breaks_is_sent_only_a_few_seconds_more(rate, good_seconds, hangs, lag):
    good = int(rate * good_seconds)
    run = Run(1_000_000, rate, breaks_after=good, hangs=hangs, lag=lag).until_rest()
    assert run.facts.state == "halted"
    assert run.left - good <= max(window.LEAST_UNCHECKED, 3 * rate) + decide.RUN or good == 0
    assert run.left == 5 or good


def test_a_healthy_consumer_is_kept_busy_while_a_wave_is_sent():
    run = Run(30_000, 500).until_rest()
    assert run.idle < 0.1 * 30_000 / 500


@given(st.integers(6, 2_000), rates)
@settings(max_examples=10)
def test_where_failures_cannot_be_seen_only_five_leave_before_a_person_says_so(total, rate):
    run = Run(total, rate, breaks_after=0, blind=True).until_rest()
    assert (run.facts.state, run.left, "cannot see failures" in run.reason) == ("halted", 5, True)
    run.restart_ramp(accepted=True)
    assert run.until_rest().left == total


def test_a_steady_minority_of_failures_does_not_halt_but_a_run_of_them_does():
    wave = WaveFacts(4, 5_000, 0, counts=Counter(sent=3_000, bounced=1_000))
    wave.failed_places = list(range(4_000, 0, -4))[: decide.FAILURES_IN_A_RUN]
    assert not decide.failure(wave, ramp=True)
    wave.failed_places = list(range(4_000, 0, -1))[: decide.FAILURES_IN_A_RUN]
    assert "Something has broken" in decide.failure(wave, ramp=True)


def test_counts_that_lag_never_call_a_hung_consumers_messages_consumed():
    backlog = Backlog()
    backlog.update(0, 0, 600, now=0, lag=6)  # out of date: those have long been acknowledged
    backlog.update(5, 0, 600, now=1, lag=6)
    for now in range(2, 30):
        backlog.update(0, 0, 5, now, lag=6)
        assert backlog.batches


def test_long_jobs_that_were_there_before_do_not_hold_our_messages_back():
    backlog = Backlog()
    for now, (sent, ready, working) in enumerate([(0, 0, 7), (5, 5, 7), (0, 0, 9), (0, 0, 7)]):
        backlog.update(sent, ready, working, now)
        assert backlog.waiting == (0, 5, 2, 0)[now]
