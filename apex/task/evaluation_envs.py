"""The environment of evaluations, which may be another than that of training."""

from collections.abc import Mapping

from actors.agent import ActingPolicy
from actors.envs.making.factory import EnvFactory
from actors.settings import EvalEnvSettings
from apex.config.schema import Config
from apex.task.look import env_factory
from apex.task.mask_reading import without_new_masks
from apex.task.opponents import learning_roster
from apex.trial import Pace, trial, try_a_step
from apex_plumbing.objects import import_named, restored, stands_for_object
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster
from replay_service.data.spec import ACTION_MASK, Spec


def evaluation_envs(
    config: Config, roster: Roster, policies: Mapping[str, ActingPolicy]
) -> tuple[EnvFactory, Pace]:
    """Build one, and refuse it unless the policies can act in it."""
    _check_given(config.eval.env)
    settings = config.eval.env.laid_over(config.env)
    try:
        envs = env_factory(config, settings, config.eval_threads)
        with trial(envs, roster.patterns, config.faults) as (stepper, pace):
            found = learning_roster(config, stepper.roster)
            found = without_new_masks(found, roster) if settings == config.env else found
            _check_spaces(envs.id, roster, found)
            try_a_step(stepper, policies)
    except ConfigError as error:
        if settings == config.env:
            raise
        raise ConfigError(f"eval.env, laid over {error}") from error
    return envs, pace


def _check_given(own: EvalEnvSettings) -> None:
    """First, so that an object which must be given again is asked for under its own key."""
    for name, value in own.kwargs.items():
        restored(value, f"eval.env.kwargs.{name}")
    if own.id and stands_for_object(own.id):
        import_named(own.id, "eval.env.id")
    for entry in own.wrappers or ():
        for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
            import_named(path, "eval.env.wrappers")
            for value in kwargs.values():
                restored(value, "eval.env.wrappers")


def _check_spaces(env_id: str, learnt: Roster, found: Roster) -> None:
    if learnt.fixed.keys() != found.fixed.keys():
        raise ConfigError(
            f"agents.fixed: it takes the seats {list(found.fixed)}, and in training took "
            f"{list(learnt.fixed)}. They must be the same; eval.opponent can take any seat"
        )
    if learnt.specs.keys() != found.specs.keys():
        raise ConfigError(
            f"env.id: {env_id} has the policies {list(found.specs)}, and the run has {list(learnt.specs)}"
        )
    for policy, spec in learnt.specs.items():
        if difference := difference_in_spaces(spec, found.specs[policy]):
            raise ConfigError(f"env.id: in {env_id}, {difference}")


def difference_in_spaces(learnt: Spec, found: Spec) -> str | None:
    ours = _forms(learnt)
    theirs = _forms(found)
    if learnt.is_mask_optional and not found.mask:
        del ours[ACTION_MASK]
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return f"{name} is {theirs.get(name, 'missing')}, and in training {ours.get(name, 'missing')}"
    return None


def _forms(spec: Spec) -> dict[str, str]:
    """Held-out levels or data may have other bounds on their observations, and no privileged parts."""
    leaves = spec.for_acting().leaves
    forms = {name: leaf.in_words(leaf.kind == "discrete") for name, leaf in leaves.items()}
    return forms | {"the action": spec.action.in_words(with_bounds=True)}
