# MDQN in self-play on PettingZoo's tic-tac-toe, for 400,000 moves (needs the multi-agent extra)
env:
  id: pettingzoo.classic.tictactoe.tictactoe:raw_env  # The mask already keeps moves legal.
algo:
  name: mdqn
  n_step: 1
  lr: {0: 1e-3, 100%: 0}
  target_every: 32
  epsilon: 0.6  # Play must often stray, or the agent meets only its own moves.
  epsilon_spread: 0  # Otherwise rare positions arise only against near-random play, where traps pay.
actors:
  envs: 64
replay:
  samples_per_insert: 16
eval:
  opponent: random
  episodes: 320
  every_steps: 40_000
stop:
  env_steps: 400_000
