# PPO on CartPole-v1, until a return of 475
env:
  id: CartPole-v1
algo:
  name: ppo
  normalize_obs: false
  lr: 2e-3
  gamma: 0.98
  gae_lambda: 0.9
  epochs: 8
learner:
  batch_size: 512
eval:
  every_steps: 2000
stop:
  eval_return: 475
  env_steps: 200_000
