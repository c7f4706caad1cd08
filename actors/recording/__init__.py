"""From the steps that a worker takes to the chunks that a shard stores."""
