"""Write the CSV files of an invented shop into the current folder, for the README and the walk-through.

The shop has four departments, which no file names. Products of one department tend to share words, brands and
prices, and to be bought together. The last 12 products are the new arrivals.
"""

import csv
import random
from pathlib import Path

DEPARTMENTS = [
    (12, "trowel seeds compost hose planter pruning mulch greenhouse", ["Fernway", "Plot & Pot"]),
    (35, "skillet whisk saucepan ladle baking colander grater kettle", ["Ladleworks", "Copperleaf"]),
    (90, "tent rucksack stove lantern hiking sleeping compass tarp", ["Ridgeline", "Fernway"]),
    (220, "speaker turntable amplifier headphones vinyl cable stereo tuner", ["Tonearm", "Copperleaf"]),
]
ANYWHERE = ["large", "small", "classic", "compact", "steel", "black", "green", "gift", "set", "deluxe"]
KNOWN, NEW = 800, 12


def write(name, header, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def main():
    rng = random.Random(0)
    skus = [f"P{number:04}" for number in range(KNOWN + NEW)]
    products, pairs = [], {}
    for number, sku in enumerate(skus):
        department = number % len(DEPARTMENTS)
        price, words, brands = DEPARTMENTS[department]
        title = " ".join(rng.sample(ANYWHERE, 2) + rng.sample(words.split(), 2))
        price = "" if rng.random() < 0.05 else f"{price * rng.lognormvariate(0, 0.5):.2f}"
        products.append([sku, title, rng.choice(brands), price, rng.choice(["yes", "no"])])
        for _ in range(5):
            other = rng.randrange(department, KNOWN, len(DEPARTMENTS)) if rng.random() < 0.8 else rng.randrange(KNOWN)
            pairs[sku, skus[other]] = rng.randint(1, 4)
    for prefix, wanted in (("", slice(KNOWN)), ("new_", slice(KNOWN, None))):
        own = set(skus[wanted])
        edges = [[*pair, orders] for pair, orders in pairs.items() if pair[0] in own]
        write(f"{prefix}products.csv", ["sku", "title", "brand", "price", "in_stock"], products[wanted])
        write(f"{prefix}bought_together.csv", ["product", "other_product", "orders"], edges)


if __name__ == "__main__":
    main()
