# Learns from a dataset beside live steps, in the environment that it names (needs data.path and the data extra)
data:
  share: 0.5
algo:
  layer_norm: true  # Keeps the values of actions that nobody has tried from running away.
stop:
  env_steps: 100_000
