"""The share of a run's time that keeping its state and its replay takes. The aim is under 2%.

The two runs go side by side, for three minutes. Keep the machine otherwise idle.
"""

from harness import Row, main

ROWS = {
    f"keeping/{preset}": Row("ours.keeping:share", 1, preset=preset, seconds=180)
    for preset in ("lunarlander", "pong-small")
}

if __name__ == "__main__":
    main(__doc__, ROWS, jobs=2)
