"""Distributed Ape-X reinforcement learning. The names in `__all__` are the whole public API.

They load on first use, so that a shard never imports torch, and inference never imports Ray.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actors.agent import Agent
    from actors.collect_stats import CollectStats
    from apex.checkpoint.agents import load_agent
    from apex.collector import Collector
    from apex.config.schema import Config
    from apex.configure import load_config
    from apex.evaluation import evaluate
    from apex.outcome import Result, RunError
    from apex.replay_buffer import ReplayBuffer, Transitions
    from apex.run.train import resume, train
    from apex_plumbing.sections import ConfigError
    from learner.algorithm import Algorithm
    from learner.algorithms.dqn import DQN
    from learner.algorithms.mdqn import MDQN
    from learner.algorithms.ppo import PPO
    from learner.algorithms.r2d2 import R2D2
    from learner.algorithms.sac import SAC
    from learner.algorithms.xqc import XQC
    from learner.batch import Batch, Joint
    from learner.networks.board_encoder import BoardEncoder
    from learner.networks.encoder import Torso
    from learner.networks.residual_encoder import ResidualEncoder
    from learner.optimizer import Adam, Target
    from learner.policy import Policy
    from learner.settings import AlgoSettings, OnPolicy
    from replay_service.data.views import view
    from replay_service.data.window import Window

_MODULES = {
    "DQN": "learner.algorithms.dqn",
    "MDQN": "learner.algorithms.mdqn",
    "PPO": "learner.algorithms.ppo",
    "R2D2": "learner.algorithms.r2d2",
    "SAC": "learner.algorithms.sac",
    "XQC": "learner.algorithms.xqc",
    "Adam": "learner.optimizer",
    "Agent": "actors.agent",
    "AlgoSettings": "learner.settings",
    "Algorithm": "learner.algorithm",
    "Batch": "learner.batch",
    "BoardEncoder": "learner.networks.board_encoder",
    "CollectStats": "actors.collect_stats",
    "Collector": "apex.collector",
    "Config": "apex.config.schema",
    "ConfigError": "apex_plumbing.sections",
    "Joint": "learner.batch",
    "OnPolicy": "learner.settings",
    "Policy": "learner.policy",
    "ReplayBuffer": "apex.replay_buffer",
    "ResidualEncoder": "learner.networks.residual_encoder",
    "Result": "apex.outcome",
    "RunError": "apex.outcome",
    "Target": "learner.optimizer",
    "Torso": "learner.networks.encoder",
    "Transitions": "apex.replay_buffer",
    "Window": "replay_service.data.window",
    "evaluate": "apex.evaluation",
    "load_agent": "apex.checkpoint.agents",
    "load_config": "apex.configure",
    "resume": "apex.run.train",
    "train": "apex.run.train",
    "view": "replay_service.data.views",
}

__all__ = [
    "DQN",
    "MDQN",
    "PPO",
    "R2D2",
    "SAC",
    "XQC",
    "Adam",
    "Agent",
    "AlgoSettings",
    "Algorithm",
    "Batch",
    "BoardEncoder",
    "CollectStats",
    "Collector",
    "Config",
    "ConfigError",
    "Joint",
    "OnPolicy",
    "Policy",
    "ReplayBuffer",
    "ResidualEncoder",
    "Result",
    "RunError",
    "Target",
    "Torso",
    "Transitions",
    "Window",
    "evaluate",
    "load_agent",
    "load_config",
    "resume",
    "train",
    "view",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'apex' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
