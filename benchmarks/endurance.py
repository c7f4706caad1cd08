"""Long runs on Ray: under faults and signals, and with their memory watched. Linux only."""

from harness import Row, main

ROWS = {
    "faults/DQN": Row("ours.faults:recoveries", 1, preset="cartpole"),
    "faults/PPO": Row("ours.faults:recoveries", 1, preset="cartpole-ppo"),
    "mishaps/Pendulum": Row("ours.mishaps:solved_pendulum", 1),
    "memory/a full replay": Row("ours.memory:growth", 1),
    "memory/SAC's learner": Row("ours.memory:learner_peak", 1),
}

if __name__ == "__main__":
    main(__doc__, ROWS)
