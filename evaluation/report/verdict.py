"""Answers "is it getting better?" from the metric that picks the best checkpoint."""

import dataclasses
from collections.abc import Mapping

from evaluation.report.charts import number

_RECENT_SHARE = 0.25
_REAL_GAIN, _REAL_LOSS = 0.03, 0.10  # Smaller changes are taken for the score's own noise.


@dataclasses.dataclass(frozen=True)
class Verdict:
    tone: str  # good, flat or bad.
    answer: str
    reason: str


def best_step(scores: Mapping[int, float], lower_is_better: bool) -> int:
    sign = 1 if lower_is_better else -1
    return min(scores, key=lambda step: (sign * scores[step], -step))


def judge(
    name: str, scores: Mapping[int, float], lower_is_better: bool, floor: float | None
) -> Verdict:
    """`scores` is by step, in order. `floor` is what a second set of real images scores."""
    if not scores:
        reason = "No checkpoint has a quality score. Run --mode=eval, or compare the samples below."
        return Verdict("flat", "Not scored yet.", reason)
    sign, last = 1 if lower_is_better else -1, max(scores)

    def at(step: int) -> str:
        return f"{number(scores[step])} at step {step:,}"

    def gain_since(step: int) -> float:
        return sign * (scores[step] - scores[last]) / (abs(scores[step]) or 1)

    if floor is not None and sign * (scores[last] - floor) <= 0:
        reason = (
            f"{name} is {at(last)}, and real images score {number(floor)}. Score more images, or "
            "use another metric, to see further gains."
        )
        return Verdict("good", "It has reached the noise floor.", reason)
    if len(scores) == 1:
        return Verdict("flat", "Too early to tell.", f"{name} has one score so far: {at(last)}.")
    best = best_step(scores, lower_is_better)
    if gain_since(best) < -_REAL_LOSS:
        reason = f"{name} is {at(last)}, {-gain_since(best):.0%} worse than its best, {at(best)}."
        return Verdict("bad", "No, it was better earlier.", reason)
    early = {step: x for step, x in scores.items() if step <= last * (1 - _RECENT_SHARE)}
    before = best_step(early, lower_is_better) if early else min(scores)
    if gain_since(before) > _REAL_GAIN:
        reason = f"{name} is {at(last)}, {gain_since(before):.0%} better than {at(before)}."
        return Verdict("good", "Yes, it is still improving.", reason)
    return Verdict("flat", "It has levelled off.", f"{name} is {at(last)}, and was {at(before)}.")
