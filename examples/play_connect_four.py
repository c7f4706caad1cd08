"""Play connect four against a trained agent, in the terminal.

apex train connect-four --out runs/four
python examples/play_connect_four.py runs/four [--second]
"""

import argparse

import numpy as np
from pettingzoo.classic.connect_four.connect_four import env

import apex


def show(observation):
    """An observation has the player's own pieces in one plane, and the other's in a second."""
    board = observation["observation"]
    for row in np.where(board[..., 0], "X", np.where(board[..., 1], "O", ".")):
        print(*row)
    print(*range(1, 8))


def ask(observation):
    free = [str(column + 1) for column in np.flatnonzero(observation["action_mask"])]
    while (answer := input("You are X. Which column? ").strip()) not in free:
        print(f"Choose one of {', '.join(free)}.")
    return int(answer) - 1


def play(agent, person):
    game = env()
    game.reset()
    agent.reset()
    for seat in game.agent_iter():
        observation, reward, terminated, truncated, _ = game.last()
        if seat == person:
            show(observation)
        if terminated or truncated:
            if seat == person:
                print({1: "You won.", 0: "It is a draw.", -1: "The agent won."}[reward])
            game.step(None)
        else:
            game.step(ask(observation) if seat == person else agent.act(observation))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--second", action="store_true", help="let the agent move first")
    options = parser.parse_args()
    try:
        play(apex.load_agent(options.run, "latest"), "player_1" if options.second else "player_0")
    except (EOFError, KeyboardInterrupt):
        print("\nYou left the game.")
    except apex.ConfigError as error:
        parser.error(str(error))
