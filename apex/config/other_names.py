"""What Stable-Baselines3 and RLlib call our keys. docs/switching.md has the same in tables."""

from collections.abc import Container

# Where a name leads to two keys, it means the first one that the algorithm has.
OURS: dict[str, tuple[str, ...]] = {
    "total_timesteps": ("stop.env_steps",),
    "n_timesteps": ("stop.env_steps",),
    "env_kwargs": ("env.kwargs",),
    "env_config": ("env.kwargs",),
    "wrapper_class": ("env.wrappers",),
    "num_env_runners": ("actors.count",),
    "num_workers": ("actors.count",),
    "n_envs": ("actors.envs",),
    "num_envs_per_env_runner": ("actors.envs",),
    "num_gpus_per_learner": ("learner.device",),
    "num_learners": ("learner.count",),
    "learning_rate": ("algo.lr",),
    "net_arch": ("algo.hidden",),
    "policy_kwargs": ("algo.hidden",),
    "fcnet_hiddens": ("algo.hidden",),
    "features_extractor_class": ("algo.encoder",),
    "grad_clip": ("algo.max_grad_norm",),
    "eval_freq": ("eval.every_steps",),
    "evaluation_interval": ("eval.every_steps",),
    "n_eval_episodes": ("eval.episodes",),
    "evaluation_duration": ("eval.episodes",),
    "store_buffer_in_checkpoints": ("checkpoint.replay",),
    "policy_mapping_fn": ("agents.policies",),
    "use_lstm": ("algo.lstm",),
    "buffer_size": ("replay.capacity",),
    "replay_buffer_config": ("replay.capacity",),
    "learning_starts": ("replay.warmup",),
    "num_steps_sampled_before_learning_starts": ("replay.warmup",),
    "batch_size": ("algo.minibatch_size", "learner.batch_size"),
    "train_batch_size": ("learner.batch_size",),
    "train_batch_size_per_learner": ("learner.batch_size",),
    "train_freq": ("replay.samples_per_insert",),
    "gradient_steps": ("replay.samples_per_insert",),
    "training_intensity": ("replay.samples_per_insert",),
    "n_steps": ("algo.rollout", "algo.n_step"),
    "double_q": ("algo.double",),
    "target_update_interval": ("algo.target_every",),
    "target_network_update_freq": ("algo.target_every",),
    "exploration_fraction": ("algo.epsilon",),
    "exploration_initial_eps": ("algo.epsilon",),
    "exploration_final_eps": ("algo.epsilon",),
    "ent_coef": ("algo.entropy_weight", "algo.temperature"),
    "initial_alpha": ("algo.initial_temperature",),
    "rollout_fragment_length": ("algo.rollout",),
    "n_epochs": ("algo.epochs",),
    "num_sgd_iter": ("algo.epochs",),
    "sgd_minibatch_size": ("algo.minibatch_size",),
    "num_epochs": ("algo.epochs",),
    "lambda_": ("algo.gae_lambda",),
    "clip_range": ("algo.clip",),
    "clip_param": ("algo.clip",),
    "entropy_coeff": ("algo.entropy_weight",),
    "vf_coef": ("algo.value_weight",),
    "vf_loss_coeff": ("algo.value_weight",),
    "normalize_advantage": ("algo.normalize_advantages",),
}
_NO_KEY = {
    "tensorboard_log": "Every run writes TensorBoard's files, in its folder.",
    "verbose": "From Python, quiet=True shows nothing.",
    **dict.fromkeys(
        ("target_kl", "kl_coeff", "kl_target", "clip_range_vf", "use_sde", "sde_sample_freq", "action_noise"),
        "apex-rl has nothing like it: see docs/switching.md.",
    ),
}
# Their values cannot be carried over as they are.
_OTHER_UNITS = {
    *("train_freq", "gradient_steps", "target_update_interval", "target_network_update_freq"),
    *("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"),
    *("evaluation_interval", "eval_freq", "num_gpus_per_learner", "policy_mapping_fn", "use_lstm"),
    *("policy_kwargs", "replay_buffer_config"),
}


def our_name(key: str, known: Container[str] | None = None) -> str:
    """A hint for an unknown key, in any section or none; empty if it is no name of theirs.

    `known` holds the keys of the run's algorithm, if that has been chosen.
    """
    name = key.rpartition(".")[2]
    if name not in OURS:
        return f" {_NO_KEY[name]}" if name in _NO_KEY else ""
    applying = [ours for ours in OURS[name] if known is not None and ours in known]
    hint = f" Did you mean {' or '.join(applying[:1] or OURS[name])}?"
    if known is not None and not applying:
        hint += " That needs another algo.name."
    if name in _OTHER_UNITS:
        hint += " Its value has another form: see docs/switching.md."
    return hint
