"""The base of every group of settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Frozen, with unknown keys refused. A field's docstring is its help."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """As a run folder holds them, perhaps with settings that have since been removed."""
        known = {}
        for name in values.keys() & cls.model_fields.keys():
            kind = cls.model_fields[name].annotation
            is_section = isinstance(kind, type) and issubclass(kind, Section)
            known[name] = kind.stored(values[name]) if is_section else values[name]  # type: ignore[union-attr]
        return cls.model_validate(known)


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under keys such as `train.epochs`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
