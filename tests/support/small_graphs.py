"""Small graphs that the tests of the readers write in many ways."""

import numpy as np

EDGES = {(0, 1): 1, (0, 3): 1, (1, 2): 1, (2, 3): 1}
WEIGHTS = {(0, 1): 1.5, (0, 3): 4, (1, 2): 0.25, (2, 3): 1000}
NAMED = {("ann", "bo"): 1, ("bo", "cy"): 1}
PAIRS = np.random.default_rng(0).integers(40, size=(200, 2))


def rows(values):
    return "".join(f"{','.join(map(str, row))}\n" for row in values)
