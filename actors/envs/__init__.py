"""Makes, checks and steps Gymnasium environments and PettingZoo games."""
