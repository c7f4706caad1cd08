# MDQN in self-play on PettingZoo's connect four, for 2,000,000 moves (needs the multi-agent extra)
env:
  id: pettingzoo.classic.connect_four.connect_four:raw_env  # The mask already keeps moves legal.
algo:
  name: mdqn
  encoder: apex:BoardEncoder
  hidden: [128]
  n_step: 1
  lr: {0: 1.5e-3, 100%: 0}
  target_every: 32
  epsilon: 0.5
  epsilon_spread: 4
agents:
  past: 0.5
  past_every: 50_000
actors:
  envs: 64
replay:
  capacity: 200_000
  samples_per_insert: 4
eval:
  opponent: random
  episodes: 320
  every_steps: 100_000
stop:
  env_steps: 2_000_000
