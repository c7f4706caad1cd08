# MDQN with a residual network; choose a game with env.id (needs the atari extra and a GPU)
env:
  id: ALE/Breakout-v5
  kwargs:
    repeat_action_probability: 0.25
    full_action_space: false
    frameskip: 4
    maxpool: true
    grayscale: true
    img_height: 84
    img_width: 84
    stack_num: 1  # views.frames stacks them when they are read, so each is stored once.
    noop_max: 30
    use_fire_reset: false
    episodic_life: false
    reward_clipping: false  # algo.reward_clip clips them for learning alone, so returns are the game's.
    max_num_frames_per_episode: 108_000
views:
  frames: 4
algo:
  name: mdqn
  encoder: apex:ResidualEncoder
  center_images: true
  hidden: [512]
  lr: 1e-4
  gamma: 0.997
  reward_clip: 1
  max_grad_norm: 10
  target_every: 500
replay:
  capacity: 1_000_000
  compress: true
  warmup: 200_000
  alpha: 0.2
  samples_per_insert: 4
learner:
  batch_size: 256
eval:
  every_steps: 1_000_000
  max_steps: 27_000
stop:
  env_steps: 50_000_000
