# The frames of the Ape-X paper, on which every Atari preset is based.
env:
  id: ALE/Breakout-v5
  kwargs:
    repeat_action_probability: 0.0  # The paper has no sticky actions. Newer work uses 0.25.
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
eval:
  max_steps: 27_000
