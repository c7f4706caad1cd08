# `mkdocs serve` shows the manual. `mkdocs build` writes it to build/site, and fails on a broken link.
site_name: apex-rl
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site also opens from a folder.
hooks: [tools/site_hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples]

theme:
  name: material
  font: false  # Its default comes from Google's servers.
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences  # Not for Mermaid, whose script the theme would fetch from another host.
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guides:
      - Tutorial: tutorial.md
      - Coming from SB3 or RLlib: switching.md
      - My run does not learn: not-learning.md
      - My run is slow: slow.md
      - Environments: environments.md
      - Algorithms: algorithms.md
      - Configuration: configuration.md
      - Schedules, warm starts and losses: changing.md
      - Views, connectors and encoders: views.md
      - Evaluation and info: evaluation.md
      - Callbacks: callbacks.md
      - Python objects: python-objects.md
      - Actions of many parts: many-parts.md
      - Sets of entities: sets.md
      - Privileged critics: privileged.md
      - Limits: limits.md
      - Exploration: exploration.md
      - Memory: memory.md
      - Batched simulators: batched.md
      - Simulators outside: outside.md
      - Goals and hindsight: goals.md
      - Datasets and offline training: datasets.md
      - Several agents: multi-agent.md
      - Teams: teams.md
      - Opponents: opponents.md
      - Inference: inference.md
      - Pixels and the GPU: gpu.md
      - Several learners: learners.md
      - Sweeps and comparisons: sweeps.md
      - Clusters: clusters.md
      - Faults, scaling and resuming: faults.md
      - Examples: examples.md
  - Reference:
      - The command: command.md
      - Settings: settings.md
      - The protocol: protocol.md
      - Python API: python-api.md
      - Metrics: metrics.md
  - Explanation:
      - Architecture: architecture.md
      - Compiled updates: compiling.md
      - SAC: sac.md
      - PPO: ppo.md
      - Benchmarks: benchmarks.md
      - Benchmarks of speed: speed.md
      - Benchmarks of faults and scale: endurance.md
  - Changelog: changelog.md
  - Contributing: contributing.md
