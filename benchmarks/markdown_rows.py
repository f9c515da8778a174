"""Markdown tables, printed a row at a time so that a long benchmark shows its results as they come."""


def row(*cells):
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
