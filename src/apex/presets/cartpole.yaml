# DQN on CartPole-v1, until a return of 475
env:
  id: CartPole-v1
algo:
  name: dqn
  n_step: 5
  layer_norm: true
replay:
  shards: 2
eval:
  every_steps: 1000
stop:
  eval_return: 475
  env_steps: 200_000
