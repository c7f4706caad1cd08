# DQN in self-play on PettingZoo's tic-tac-toe, for 60,000 moves (needs the multi-agent extra)
env:
  id: pettingzoo.classic.tictactoe.tictactoe:env
algo:
  name: dqn
  n_step: 1
  lr_schedule: linear
  epsilon: 0.9  # Play must often stray, or the agent meets only its own moves.
  epsilon_spread: 15
eval:
  opponent: random
  episodes: 320
  every_steps: 10_000
stop:
  env_steps: 60_000
