"""The shortest way to the goal of a MiniGrid, found on the whole map, of which an agent sees only a part."""

from collections import deque

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
AHEAD = [(1, 0), (0, 1), (-1, 0), (0, -1)]  # By direction.


def shortest_way(env):
    """The first action of the way, by breadth-first search. It knows of one key and one door.

    Moving obstacles count as walls where they stand now. If they block every way, it turns on the spot.
    """
    world = env.unwrapped
    start = (*world.agent_pos, world.agent_dir, world.carrying is not None, False)
    first_actions, queue = {start: None}, deque([start])
    while queue:
        state = queue.popleft()
        x, y, direction, has_key, has_opened = state
        ahead = x + AHEAD[direction][0], y + AHEAD[direction][1]
        cell = world.grid.get(*ahead)
        kind = cell.type if cell else None
        moves = {
            LEFT: (x, y, (direction - 1) % 4, has_key, has_opened),
            RIGHT: (x, y, (direction + 1) % 4, has_key, has_opened),
        }
        if kind == "goal":
            return FORWARD if state == start else first_actions[state]
        if kind is None or (kind == "key" and has_key) or (kind == "door" and (has_opened or cell.is_open)):
            moves[FORWARD] = (*ahead, direction, has_key, has_opened)
        elif kind == "key":
            moves[PICK_UP] = (x, y, direction, True, has_opened)
        elif kind == "door" and has_key:
            moves[TOGGLE] = (x, y, direction, has_key, True)
        for action, after in moves.items():
            if after not in first_actions:
                first_actions[after] = action if state == start else first_actions[state]
                queue.append(after)
    return LEFT
