"""Going back on what a fault in the data has taught a learner.

When its errors jump, a learner cannot know whether the data are at fault or the world has changed.
So it learns on, but first sets a copy of its state aside, as the two-path echo canceller does with
its filter. This *standby* is run on the same samples with its weights held. If it comes to forecast
clearly better, the fault is over, and it takes over, with its covariance and scaling.
Where a fault left no good standby, a learner that starts afresh can win in the same way.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count, as_flag, as_real
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.online._autoscale import WINDOW
from neurodyn.online._contracts import call_if_present
from neurodyn.online._drivers import ADAPTING, COUNTDOWN, NEVER, NEXT_CHECK, SAMPLES
from neurodyn.online._engine import ALARM, OUT_OF_RANGE
from neurodyn.online._session import Session, Setup

# All ratios are of powers, and all times are in samples.
_JUMP = 4.0  # errors this far above their usual level are an alarm, and those below it are calm
# Each alarm doubles that ratio, so that errors which always come in bursts raise few of them.
_THRESHOLD_HALF_LIFE, _LARGEST_THRESHOLD = 32768, 256.0
_FIRST_CHECK = 32
# Errors above this share of the largest target are undone at once. With smaller ones the learner is
# given time to mend by itself, since learning something new also upsets it for a while.
_GRAVE, _PATIENCE = 1 / 16, 256
_CHANCE = 6.0  # two mean squares of n errors can differ by this over the root of n
_LIFETIME = 64  # of a standby, in the spans for which it had served
_DORMANT = 2**16  # this long after an alarm, standbys are no longer run until the next one
_OPENING = 8 * WINDOW  # for this long, a stream that began stuck may start afresh
_DWARFED = 64.0  # data this much smaller than earlier ones may be what the learner is for
_NEGLIGIBLE = 1e-3  # no fresh start is made for errors below this share of the targets' variance


class _Standby(NamedTuple):
    """A learner's state, and the samples between which it was in use."""

    session: Session  # of its setup, to run it in; others may share this
    memory: Memory
    start: int
    end: int

    @classmethod
    def of(cls, session: Session, start: int) -> "_Standby":
        return cls(session.spare, copy_memory(session.memory()), start, _now(session))

    @property
    def span(self) -> int:
        return self.end - self.start

    def loaded(self) -> Session:
        """Return the shared session, in this state."""
        load_memory(self.session.memory(), self.memory)
        self.session.control[COUNTDOWN] = max(self.session.control[COUNTDOWN], 1)
        return self.session

    def run(self, xs: Array, ys: Array) -> tuple["_Standby", Array]:
        """Return the standby after these samples, which it does not learn, and its forecasts."""
        session = self.session
        if session.dtype.kind != xs.dtype.kind:
            xs, ys = xs.real, ys.real
        for name, view in session.engine.memory().items():
            if not name.startswith("rule."):
                view[...] = self.memory[name]
        session.control[ADAPTING], session.control[COUNTDOWN : NEXT_CHECK + 1] = False, NEVER
        _, outputs = session.fed(xs, ys, reviews=False)
        moved = copy_memory(memory_of(session.engine.model, "model."))
        return self._replace(memory=self.memory | moved), outputs

    def usual_error(self) -> Array:
        """Return the mean squared error of each output before it was set aside."""
        return self.memory["usual_error"] * _unit(self.session)

    def is_grave(self, session: Session, errors: Array) -> Array:
        """Tell which errors leave a forecast of little use, or follow targets that were wild."""
        peak = self.memory["peak_target_power"] * _unit(self.session)
        now = session.engine.memory()["peak_target_power"] * _unit(session)
        return (errors > _GRAVE * peak) | (now > _DWARFED * peak)


@dataclasses.dataclass(frozen=True)
class Recovery:
    """A learner's standbys, and when to look at them. Each change makes a new one of these."""

    first: Setup
    standbys: tuple[_Standby, ...] = ()
    start: int = 0  # of the span that the learner's present state has served
    alarm: int = 0  # the time of the last alarm, check, and change of state
    check: int = 0
    change: int = 0
    wait: int = _FIRST_CHECK  # from that check to the next
    threshold: float = _JUMP
    is_listening: bool = False  # for alarms
    began_stuck: bool = False  # which can do harm with no jump in the errors, and no good standby

    def watching(self, session: Session) -> "Recovery":
        """Have `session` stop at the next check or alarm, and return this."""
        if session.log is not None:
            session.control[NEXT_CHECK] = self.check + self.wait - _now(session)
            listens = self.is_listening and self.first.has_alarms
            session.engine.monitor.threshold[0] = self.threshold if listens else math.inf
        return self

    def logged(self, session: Session) -> Array:
        """Return a view of the samples that have been logged since the last check, oldest first."""
        if session.log is None:
            return np.empty(0)
        return session.log.rows[session.control[NEXT_CHECK] : self.wait][::-1]

    def without_standbys(self) -> "Recovery":
        """Return what to go on with, when the user has changed the learner."""
        return dataclasses.replace(self, standbys=())

    def after(self, session: Session, status: int) -> tuple[Session, "Recovery"]:
        """Do what the status of a sample asks, and return what to go on with."""
        if session.log is None:
            return session.after(status), self
        is_alarm = status == ALARM or (status == OUT_OF_RANGE and session.is_settled)
        if not (is_alarm or session.control[NEXT_CHECK] <= 0):
            return session.after(status), self
        chosen, recovery = self._checked(session)
        if chosen is not session:
            return chosen, recovery.watching(chosen)
        if is_alarm:
            recovery = recovery._alarmed(session)
        recovery.watching(session)
        return session.after(status), recovery

    def after_divergence(self, session: Session) -> tuple[Session, "Recovery"] | None:
        """Return the best standby to go on with, or None if there is none."""
        earlier = [each for each in self.standbys if each.end < _now(session)]
        if not (earlier and self.first.has_alarms):
            return None
        xs, ys, _ = self._samples(session)
        recovery = dataclasses.replace(
            self, standbys=tuple(each.run(xs, ys)[0] for each in earlier), check=_now(session)
        )
        best = max(recovery.standbys, key=lambda each: each.span / (_now(session) - each.end))
        session, recovery = recovery._gone_back(session, best, keep=False)
        return session, recovery.watching(session)

    def _samples(self, session: Session) -> tuple[Array, Array, Array]:
        """Return the logged inputs, targets and forecasts."""
        rows, n, m = self.logged(session), self.first.model.n_inputs, self.first.model.n_outputs
        return rows[:, :n], rows[:, n : n + m], rows[:, n + m :]

    def _alarmed(self, session: Session) -> "Recovery":
        now = _now(session)
        return dataclasses.replace(
            self,
            standbys=_thinned((*self.standbys, _Standby.of(session, self.start))),
            start=now,
            alarm=now,
            wait=_FIRST_CHECK,
            threshold=min(2 * self.threshold, _LARGEST_THRESHOLD),
            is_listening=False,
        )

    def _checked(self, session: Session) -> tuple[Session, "Recovery"]:
        """Set the learner against its rivals on the logged samples, and return the best."""
        now, (xs, ys, outputs) = _now(session), self._samples(session)
        age, errors = now - self.alarm, _mean_squares(ys, outputs)
        n_judged = np.maximum((ys == ys)[len(ys) // 2 :].sum(axis=0), 1)
        margin = 1 + _CHANCE / np.sqrt(n_judged)
        may_change = session.control[ADAPTING] and n_judged.max() >= _FIRST_CHECK // 2
        is_awake = self.check - self.alarm < _DORMANT
        kept, winner, start, is_grave, is_worse = [], None, self.start, False, False
        for standby in self.standbys:
            usual = standby.usual_error()  # errors far below it mean a stuck signal, quickly learnt
            is_usual = ((usual / _JUMP < errors) & (errors < _JUMP / 2 * usual)).all()
            if (
                standby.end == self.check
                and is_usual
                and not standby.is_grave(session, errors).any()
            ):
                start = standby.start  # most alarms are one large error, and need no more work
                continue
            if is_awake:
                standby, forecasts = standby.run(xs, ys)
                own, limit = _mean_squares(ys, forecasts), _JUMP * usual
                is_calm, grave = ~(own > limit), standby.is_grave(session, errors)
                is_grave, is_worse = is_grave or any(grave), is_worse or any(errors > limit)
                beats = errors > np.where(is_calm, margin, _JUMP**2) * own
                has_waited = now - max(standby.end, self.change) >= _PATIENCE
                wins = (beats & (grave | has_waited)).any()
                if may_change and wins and not (own > margin * errors).any():
                    if winner is None or np.nanmean(own / winner[1]) < 1:
                        winner = standby, own
                elif may_change and age >= WINDOW and is_calm.all() and not beats.any():
                    start = min(start, standby.start)  # the alarm has left no harm
                    continue
            if now - standby.end <= _LIFETIME * standby.span or (winner and winner[0] is standby):
                kept.append(standby)
        wait = max(age, WINDOW) if age < 4 * WINDOW else 8 * age
        if kept and age < _DORMANT:
            least = _FIRST_CHECK if is_grave and age < _PATIENCE // 2 else _PATIENCE
            wait = min(max(age // 4, least), WINDOW)
        threshold = self.threshold * 0.5 ** ((now - self.check) / _THRESHOLD_HALF_LIFE)
        recovery = dataclasses.replace(
            self,
            standbys=tuple(kept),
            start=start,
            check=now,
            wait=wait,
            threshold=max(threshold, _JUMP),
            is_listening=True,
            began_stuck=now <= _OPENING
            and (self.began_stuck or (self.check < WINDOW and (_is_stuck(xs) or _is_stuck(ys)))),
        )
        if winner:
            return recovery._gone_back(session, winner[0], keep=now - winner[0].end >= _PATIENCE)
        has_doubled = age.bit_length() > (self.check - self.alarm).bit_length()
        if may_change and has_doubled and age >= 2 * _PATIENCE and len(ys) >= _PATIENCE:
            is_due = is_worse or recovery.began_stuck or _is_dwarfed(session, xs, ys)
            if is_due and (fresh := self._fresh_winner(session, margin)):
                return recovery._replaced(session, fresh, now - len(ys), keep=True)
        return session, recovery

    def _fresh_winner(self, session: Session, margin: Array) -> Session | None:
        """Return a new session that has learnt only the logged samples, if it does far better."""
        xs, ys, outputs = self._samples(session)
        fresh = Session(self.first).taking(xs)
        call_if_present(fresh.engine.model, "inherit", session.engine.model)
        fresh.review_model()
        fresh, forecasts = fresh.fed(xs, ys, reviews=True)
        errors, own = _mean_squares(ys, outputs), _mean_squares(ys, forecasts)
        spread = _mean_squares(ys, _means(ys))
        # On a signal at rest, knowing nothing is as good as knowing all.
        wins = (errors > margin * own) & (errors > _NEGLIGIBLE * spread)
        return fresh if wins.any() and not (own > margin * errors).any() else None

    def _gone_back(
        self, session: Session, standby: _Standby, *, keep: bool
    ) -> tuple[Session, "Recovery"]:
        restored, others = Session(standby.session.setup), self.standbys
        load_memory(restored.memory(), standby.loaded().memory())
        if restored.setup.automatic:
            restored.outer.out_of_range_rate[0] = 0.0
        others = tuple(each for each in others if each is not standby and each.span >= _PATIENCE)
        recovery = dataclasses.replace(self, standbys=others, start=standby.end)
        restored = restored.taking(np.empty(0, session.dtype))
        return recovery._replaced(session, restored, standby.start, keep=keep)

    def _replaced(
        self, old: Session, new: Session, start: int, *, keep: bool
    ) -> tuple[Session, "Recovery"]:
        """Put `new` in the place of `old`, which becomes a standby if it may be worth a `keep`."""
        now = _now(old)
        new.control[:COUNTDOWN] = old.control[:COUNTDOWN]
        standbys = _thinned((*self.standbys, _Standby.of(old, self.start))) if keep else None
        return new, dataclasses.replace(
            self,
            standbys=standbys or self.standbys,
            start=start,
            alarm=now,
            change=now,
            wait=_PATIENCE,
            threshold=max(math.sqrt(self.threshold), _JUMP),
            is_listening=True,
        )

    def saved(self, session: Session) -> dict[str, Any] | None:
        """Return a copy of the state, under names."""
        if session.log is None:
            return None
        return {name: getattr(self, name) for name in (*_TIMES, *_FLAGS, "threshold")} | {
            "standbys": [
                {"start": each.start, "end": each.end, **each.loaded().saved()}
                for each in self.standbys
            ],
            "log": self.logged(session).copy(),
        }

    @classmethod
    def resumed(cls, first: Setup, session: Session, state: dict[str, Any] | None) -> "Recovery":
        """Return what `saved` described, watching `session`."""
        if state is None:
            return cls(first, alarm=_now(session), check=_now(session)).watching(session)
        standbys = []
        for each in state["standbys"]:
            own, span = Session.resumed(first, each), [each["start"], each["end"]]
            span = [as_count(time, "the time of a standby", at_least=0) for time in span]
            standbys.append(_Standby(own, copy_memory(own.memory()), *span))
        recovery = cls(
            first,
            tuple(standbys),
            **{name: as_count(state[name], name, at_least=0, at_most=NEVER) for name in _TIMES},
            threshold=as_real(state["threshold"], "threshold", above=0),
            is_listening=as_flag(state["is_listening"], "is_listening"),
            began_stuck=as_flag(state["began_stuck"], "began_stuck"),
        )
        if not 0 <= _now(session) - recovery.check < recovery.wait:
            raise ValueError("The saved time of the last check does not fit n_samples.")
        load_memory({"log": recovery.watching(session).logged(session)}, {"log": state["log"]})
        return recovery


_TIMES = "start", "alarm", "check", "change", "wait"
_FLAGS = "is_listening", "began_stuck"


def _now(session: Session) -> int:
    return int(session.control[SAMPLES])


def _unit(session: Session) -> Any:
    """Return the power, in the user's units, of each of the engine's targets at one."""
    return 1.0 if session.setup.scaling is None else session.outer.y_scale**2


def _means(values: Array) -> Array:
    """Return the mean of each column over its later half, which is NaN if all of that is."""
    later = values[len(values) // 2 :]
    known = later == later
    counts = known.sum(axis=0)
    return np.where(known, later, 0.0).sum(axis=0) / np.where(counts, counts, np.nan)


def _mean_squares(targets: Array, outputs: Array) -> Array:
    return _means(abs(targets - outputs) ** 2 + abs(1e-12 * targets) ** 2) + 1e-290


def _thinned(standbys: tuple[_Standby, ...]) -> tuple[_Standby, ...]:
    """Keep the one that served longest, and the newest."""
    *older, newest = standbys
    return (max(older, key=lambda each: each.span), newest) if older else standbys


def _is_stuck(values: Array) -> bool:
    """Tell whether any column keeps one value for long."""
    length = _FIRST_CHECK // 2
    runs = values[: len(values) // length * length].reshape(-1, length, max(values.shape[1], 1))
    return bool((runs == runs[:, :1]).all(axis=1).any())


def _is_dwarfed(session: Session, xs: Array, ys: Array) -> bool:
    """Tell whether the session's scaling, or else its rule, has been set by far larger data."""
    if session.setup.automatic:
        wanted, now = session.setup.model.choose_scaling(xs, ys), session.outer
        pairs = [(wanted.x_scale, now.x_scale), (wanted.y_scale, now.y_scale)]
        return any((math.sqrt(_DWARFED) * small < large).any() for small, large in pairs)
    memory = session.engine.memory()
    if session.setup.scaling is not None:
        return any(memory[f"peak_{side}_power"] > _DWARFED**2 for side in ("target", "input"))
    powers = np.fmax.reduce(abs(ys) ** 2, axis=None), (abs(xs) ** 2).sum(axis=1).max()
    peaks = memory["peak_target_power"], memory["peak_input_power"]
    return any(_DWARFED * power < peak for power, peak in zip(powers, peaks, strict=True))
