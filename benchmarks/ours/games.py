"""How well a game's preset plays."""

import apex
from ours import game_players
from ours.runs import NEW_EPISODES, trained

SEARCHES = {"tictactoe": game_players.perfect_tictactoe, "connect-four": game_players.two_moves_deep}


def play(seed, preset, games=1000, settings=()):
    """The games that the last agent wins, draws and loses, against random play and against a search."""
    found = {}
    with trained(preset, dict(settings, seed=seed), local=True) as run:
        for name, opponent in ("random", "random"), ("search", SEARCHES[preset]):
            against = {"eval.opponent": opponent, "eval.random_opening": 0}
            info = apex.evaluate(run, against, which="latest", episodes=games, seed=NEW_EPISODES)["info"]
            found |= {f"{name}: {outcome}": games * info[outcome] for outcome in ("won", "drawn", "lost")}
    return found
