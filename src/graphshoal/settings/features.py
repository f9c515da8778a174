"""Settings of the features stage."""

from typing import Literal, Self

from pydantic import Field

from graphshoal.settings.section import Section


class Features(Section):
    width: int | None = Field(None, ge=1, le=4096)
    """Wider input is reduced to this many columns. Unset, it is 64 for s3gc and 256 for segsc."""
    scaling: Literal["auto", "tfidf", "unit", "standard", "none"] = "auto"
    """How numbers are scaled: TF-IDF, rows of unit length, columns of unit variance, or not at all."""
    unit_rows: bool | None = None
    """Whether prepared rows get unit length. Unset, they do for s3gc, unless they are under 4 wide."""
    sample_rows: int = Field(50_000, ge=16, le=10_000_000)
    """The most nodes that the preparation is fitted on."""
    ignore: tuple[str, ...] = ()
    """Columns of a node table that are left out."""
    categories: tuple[str, ...] = ()
    """Columns of a node table that are categories, whatever they look like."""
    text: tuple[str, ...] = ()
    """Columns of a node table that are free text, whatever they look like."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February. Needed only where the dates themselves do not tell."""

    def most_width(self, method: str) -> int:
        return self.width or (64 if method == "s3gc" else 256)

    def for_components(self) -> Self:
        """Components keep their distances, unless these settings say otherwise. Standardising them would make the
        last, which is noise, count as much as the first."""
        scaling = "none" if self.scaling == "auto" else self.scaling
        return self.model_copy(update={"scaling": scaling, "unit_rows": bool(self.unit_rows)})
