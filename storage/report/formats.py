"""Numbers and texts as the page prints them."""


def share(value: float) -> str:
    return f"{abs(value):.{1 if 0.0005 <= value < 0.0995 else 0}%}"


def clip(text: object, length: int = 80) -> str:
    whole = str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"
