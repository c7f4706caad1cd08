# MDQN in self-play on PettingZoo's tic-tac-toe, for 200,000 moves (needs the multi-agent extra)
env:
  id: pettingzoo.classic.tictactoe.tictactoe:env
algo:
  name: mdqn
  n_step: 1
  epsilon_spread: 30  # Play must often stray, or the agent meets only its own moves.
eval:
  opponent: random
  episodes: 320
  every_steps: 20_000
stop:
  env_steps: 200_000
