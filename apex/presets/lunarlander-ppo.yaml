# PPO on LunarLander-v3, for 500,000 steps (needs the box2d extra)
env:
  id: LunarLander-v3
algo:
  name: ppo
  lr: {0: 2e-3, 100%: 0}
  gamma: 0.997
  rollout: 64
  epochs: 8
eval:
  every_steps: 25_000
stop:
  env_steps: 500_000
