"""Hindsight replay: copies of episodes, with goals that they did reach (Andrychowicz et al., 2017)."""
