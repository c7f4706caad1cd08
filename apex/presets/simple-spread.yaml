# DQN with one shared policy on mpe2's simple_spread_v4, for 100,000 steps (needs the multi-agent extra)
env:
  id: mpe2.simple_spread_v4:parallel_env
algo:
  name: dqn
  gamma: 0.9
  lr: {0: 1e-3, 100%: 0}
replay:
  samples_per_insert: 6
eval:
  episodes: 32  # Returns vary widely with the starting places.
  every_steps: 10_000
stop:
  env_steps: 100_000
