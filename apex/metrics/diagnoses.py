"""One pure function for each kind of finding. It gives the finding's text, or None if all is well.

To add a kind, write its function, list it in `KINDS`, and give it a heading in docs/not-learning.md.
"""

import math
from collections.abc import Callable

from apex.metrics.comparing import Sample, cautious_gain, gain, gain_in_rank, is_same, mean, spread
from apex.metrics.definitions import COST_MEAN, series_name
from apex.metrics.evidence import ENOUGH_EPISODES, Evidence, Report, figures

# In standard errors. A hint of learning is enough to stay silent, and a complaint needs to be clear.
_HINT = 2
_CLEAR = 3
_LEAST_EVALUATED = 5  # Fewer episodes say too little of their own spread.
_VALUE_MARGIN = 5  # Bonuses, shifted rewards and imitation all take sound values somewhat past their bound.
_MOST_OUTSIDE_BINS = 0.1
_LIMIT_MARGIN = 0.25  # A cost that is held at its limit strays above it by less than this share.
_LEAST_DISCRETE_ENTROPY = 0.05  # One of two actions then has a chance of 99%.
_LEAST_BOX_ENTROPY = -3.0  # For each dimension: that of a Gaussian with a deviation of 0.012.
# An algorithm is told of the first of these keys that it has.
_TO_EXPLORE = {
    "epsilon_spread": "lower",
    "noise_steps": "raise",
    "target_entropy": "raise",
    "entropy_weight": "raise",
    "epsilon": "raise",
}
_TO_STAY_RANDOM = {"entropy_weight": "raise", "target_entropy": "raise"}
_TO_SLOW_TARGETS = {"target_every": "raise", "tau": "lower"}


def no_reward(run: Evidence) -> str | None:
    """Every episode has had the same return: zero, or a fixed cost at each step until the time limit."""
    episodes = run.report["episodes"]
    if not (run.has_had_time and run.returns.extremes and episodes >= ENOUGH_EPISODES):
        return None
    lowest, *others = run.returns.extremes
    if run.evaluates_as_it_trains:
        others += run.returns.top_evaluation
    # An agent that was trained already may have the same return each time because it plays perfectly.
    may_be_perfect = run.report["episodes_rewarded"] and not run.returns.first
    if may_be_perfect or not all(is_same(lowest, other) for other in others):
        return None
    otherwise = "reward progress towards the goal"
    could_go_deep = getattr(run.config.algo, "exploration", "deep") != "deep"
    advice = (
        f"Set algo.exploration=deep, or {otherwise}" if could_go_deep else _turn(run, _TO_EXPLORE, otherwise)
    )
    return (
        f"all {episodes:,.0f} training episodes have returned {lowest:.4g}, so no action has looked better "
        f"than another. {advice}"
    )


def no_better_than_random(run: Evidence) -> str | None:
    if no_reward(run) or collapsed(run) or not (scores := _plays_like_random(run)):
        return None
    is_by_part = any(map(run.config.algo.chooses_by_part, run.roster.specs.values()))
    return (
        f"at update {run.report['updates']:,.0f}, {scores}. Train for longer, or check that the observation "
        "shows all that the agent needs, or set views.frames=4. "
        f"If rewards come late, {'lower algo.target_every' if is_by_part else 'raise algo.gamma'}"
    )


def collapsed(run: Evidence) -> str | None:
    """The agent has lost most of what it had learnt, or it stopped trying actions before it learnt any."""
    if text := _fall(run):
        return f"{text}. The best agent is kept. Lower algo.lr"
    least = min(
        _LEAST_BOX_ENTROPY * spec.action.size if spec.action.kind == "box" else _LEAST_DISCRETE_ENTROPY
        for spec in run.roster.specs.values()
    )
    entropy = max(figures(run.report, "learner_entropy"), default=math.inf)
    if entropy < least and (scores := _plays_like_random(run)):
        return (
            f"the policy hardly tries other actions (its entropy is {entropy:.2g}), and {scores}. "
            f"{_turn(run, _TO_STAY_RANDOM, 'lower algo.lr')}"
        )
    return None


def values_diverge(run: Evidence) -> str | None:
    """No value can be larger than the largest reward, earned at every step."""
    gamma = run.config.algo.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else run.report.get("episode_length", math.inf)

    def value(report: Report) -> float:
        return max(
            figures(report, "learner_q_mean") + figures(report, "learner_value_mean"), key=abs, default=0
        )

    def is_impossible(report: Report) -> bool:
        bonus = abs(report.get("learner_temperature", 0) * report.get("learner_entropy", 0))
        return abs(value(report)) > _VALUE_MARGIN * (run.largest_reward + bonus) * horizon

    may_be_inherited = run.config.init.run is not None and not run.has_had_time
    if may_be_inherited or not (run.largest_reward and run.lasts(is_impossible, run.reports)):
        return None
    return (
        f"the mean value is {value(run.report):.4g}, though rewards of up to {run.largest_reward:.4g} allow "
        f"at most {run.largest_reward * horizon:.4g} in size. {_turn(run, _TO_SLOW_TARGETS, 'lower algo.lr')}"
    )


def values_outside_bins(run: Evidence) -> str | None:
    def share(report: Report) -> float:
        return max(figures(report, "learner_share_outside_bins"), default=0)

    if not run.lasts(lambda report: share(report) > _MOST_OUTSIDE_BINS, run.reports):
        return None
    return (
        f"{share(run.report):.0%} of the critics' targets lie beyond their bins, where all values look "
        "alike. Lower algo.gamma, or set algo.name=sac, which has no bins"
    )


def wild_rewards(run: Evidence) -> str | None:
    if not (count := math.ceil(sum(figures(run.report, "learner_wild_rewards")))):
        return None
    return (
        f"a reward has lain far beyond all others {'once' if count == 1 else f'{count} times'}. It is capped "
        "until its like has come a few times, and then counts in full. If it is a fault, mend the "
        "environment, or set algo.reward_clip"
    )


def limit_not_met(run: Evidence) -> str | None:
    """A cost stays over its limit, and no evaluation has been within all of them."""
    if not run.has_had_time or run.report.get("eval_best_excess") == 0:
        return None
    for key, limit in run.config.constraints.items():
        name = series_name(COST_MEAN, key)
        costs = [report[name] for report in run.reports if name in report]
        # Evaluations that all failed are proof enough. Without them, the cost must be clearly over.
        margin = 0 if "eval_best_excess" in run.report else _LIMIT_MARGIN * abs(limit)
        if run.lasts(bool, [cost > limit + margin for cost in costs]):
            return (
                f"{key} sums to {costs[-1]:.4g} in a greedy episode, and its limit is {limit:.4g}. "
                f"Check that some way of acting meets it, raise constraints.{key}, or train for longer"
            )
    return None


KINDS: dict[str, Callable[[Evidence], str | None]] = {
    kind.__name__: kind
    for kind in (
        no_reward,
        no_better_than_random,
        collapsed,
        values_diverge,
        values_outside_bins,
        wild_rewards,
        limit_not_met,
    )
}


def _plays_like_random(run: Evidence) -> str | None:
    """The scores, if none hints at learning, and one has the episodes to rule out a gain of one deviation."""
    if not run.has_had_time or run.config.constraints:  # Keeping to a limit may cost any amount of return.
        return None
    evaluations = run.evaluations if run.random_evaluation else []
    pairs: dict[str, tuple[Sample, Sample]] = {}  # The agent's returns, and random play's.
    if evaluations:
        if _may_be_better(evaluations[-1], run.random_evaluation):
            return None
        distinct = evaluations if run.config.eval.seed is None else [evaluations[-1]]  # Or episodes repeat.
        pooled = [value for returns in distinct for value in returns]
        pairs["the latest evaluations"] = pooled, run.random_evaluation
    if run.training and run.random_play and not _does_worse_greedily(run):
        pairs["training episodes"] = run.training, run.random_play
    if any(_may_be_better(*pair) for pair in pairs.values()):
        return None
    for name, (sample, random) in pairs.items():
        size, error = gain(sample, random)
        if len(sample) >= ENOUGH_EPISODES and size + _HINT * error <= spread(sample, random):
            who = "the untrained agent" if random is run.returns.first else "random play"
            return f"{name} return {_shown(sample)}, where {who} returns {_shown(random)}"
    return None


def _does_worse_greedily(run: Evidence) -> bool:
    """Then good training episodes do not speak for the agent that the user gets."""
    if not (run.evaluations and run.evaluates_as_it_trains):
        return False
    return cautious_gain(run.evaluations[-1], run.training).is_below(_CLEAR)


def _may_be_better(sample: Sample, random: Sample) -> bool:
    """If the means cannot be told apart and the ranks can, the agent may be after a rare, large reward."""
    in_mean = gain(sample, random)
    in_rank = gain_in_rank(sample, random)
    is_different = in_rank.is_above(_CLEAR) or in_rank.is_below(_CLEAR)
    return in_mean.is_above(_HINT) or (is_different and not in_mean.is_below(_HINT))


def _fall(run: Evidence) -> str | None:
    """The scores, if evaluations rose clearly, and have clearly fallen more than half of the way back."""
    top = run.returns.top_evaluation
    start = run.random_evaluation or run.returns.first_evaluation
    # The user may gladly give up return for `eval.metric`, or for a limit.
    has_other_aims = run.config.eval.metric or run.config.constraints
    if has_other_aims or min(len(top), len(start)) < _LEAST_EVALUATED or not run.has_had_time:
        return None

    def has_fallen(returns: Sample) -> bool:
        return mean(returns) < (mean(start) + mean(top)) / 2 and cautious_gain(returns, top).is_below(_CLEAR)

    if not (cautious_gain(top, start).is_above(_CLEAR) and run.lasts(has_fallen, run.evaluations)):
        return None
    return (
        f"the return rose from {mean(start):.4g} to {_shown(top)}, and fell to {_shown(run.evaluations[-1])}"
    )


def _turn(run: Evidence, keys: dict[str, str], otherwise: str) -> str:
    """The advice, as a sentence. It names only a key that this run's algorithm takes."""
    usable = [
        key for key in keys if hasattr(run.config.algo, key) and f"algo.{key}" not in run.config.unused()
    ]
    advice = f"{keys[usable[0]]} algo.{usable[0]}, or {otherwise}" if usable else otherwise
    return advice[0].upper() + advice[1:]


def _shown(sample: Sample) -> str:
    """The mean and its standard error."""
    return f"{mean(sample):.4g} ± {spread(sample) / math.sqrt(len(sample)):.2g}"
