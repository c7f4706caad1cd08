"""Steps PettingZoo games, and maps their agents to policies."""
