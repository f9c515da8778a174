"""From Numba's typed code to LLVM's, in fewer instructions than Numba's general way."""

from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering

_VIEWS = {"array.reshape", "array.view"}
_PARTS = {"getattr", "getitem", "static_getitem", "build_tuple", "exhaust_iter", "getiter", "iternext", "pair_first"}


def only_borrows(state: Any) -> bool:
    """Whether a function sees only its arguments' arrays and returns none, and so need count no references."""

    def is_counted(variable: Any) -> bool:
        return _holds_arrays(state.targetctx, state.typemap[variable.name])

    def may_allocate(line: Any) -> bool:
        if isinstance(line, ir.SetItem | ir.StaticSetItem):
            return is_counted(line.value)
        if not (isinstance(line, ir.Assign) and isinstance(line.value, ir.Expr) and is_counted(line.target)):
            return False
        if line.value.op == "call":
            return getattr(state.typemap[line.value.func.name], "typing_key", None) not in _VIEWS
        return line.value.op not in _PARTS or (line.value.op == "getitem" and is_counted(line.value.index))

    lines = (line for block in state.func_ir.blocks.values() for line in block.body)
    return not _holds_arrays(state.targetctx, state.return_type) and not any(map(may_allocate, lines))


def _holds_arrays(context: Any, kind: Any) -> bool:
    return bool(context.data_model_manager[kind].contains_nrt_meminfo())


class Lower(lowering.Lower):  # type: ignore[misc]
    """Numba's own clears every dead variable, and copies an array's whole description to reach one element."""

    def lower_inst(self, line: Any) -> None:
        if not isinstance(line, ir.Del) or (
            self.context.enable_nrt and _holds_arrays(self.context, self.typeof(line.value))
        ):
            super().lower_inst(line)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        kind = self.typeof(expression.value.name) if expression.op == "iternext" else None
        if not isinstance(kind, types.RangeIteratorType):
            return super().lower_expr(result, expression)
        # Numba counts a range down beside its index. LLVM would need a second round to see that the index is never
        # negative, and only then could it vectorise the loop.
        builder, field = self.builder, self.context.data_model_manager[kind].get_field_position
        counter, stop, step = (
            builder.extract_value(self.loadvar(expression.value.name), field(name)) for name in ("iter", "stop", "step")
        )
        index = builder.load(counter)
        builder.store(builder.add(index, step, flags=["nsw"]), counter)
        above, below = builder.icmp_signed(">", index, stop), builder.icmp_signed("<", index, stop)
        return cgutils.make_anonymous_struct(
            builder, [index, builder.select(cgutils.is_neg_int(builder, step), above, below)]
        )

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (place := self._element(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, signature)
        dtype = self.typeof(array.name).dtype
        return self.context.cast(self.builder, self.context.unpack_value(self.builder, dtype, place), dtype, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (place := self._element(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        dtype, given = self.typeof(array.name).dtype, self._cast_var(value, signature.args[2])
        stored = self.context.cast(self.builder, given, signature.args[2], dtype)
        return self.context.pack_value(self.builder, dtype, stored, place)

    def _element(self, array: Any, index: Any) -> Any:
        """Its address, if the index is a whole number for each dimension of a contiguous array."""
        context, builder, kind, index_kind = (
            self.context,
            self.builder,
            self.typeof(array.name),
            self.typeof(index.name),
        )
        is_tuple = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if is_tuple else [index_kind]
        is_plain = type(kind) is types.Array and kind.layout == "C" and kind.aligned and not context.enable_boundscheck
        if not (is_plain and len(kinds) == kind.ndim > 0 and all(isinstance(one, types.Integer) for one in kinds)):
            return None
        field = context.data_model_manager[kind].get_field_position
        described, given, flat = self.loadvar(array.name), self.loadvar(index.name), None
        for axis, one in enumerate(kinds):
            at = context.cast(builder, builder.extract_value(given, axis) if is_tuple else given, one, types.intp)
            size = builder.extract_value(described, [field("shape"), axis])
            if one.signed:
                at = builder.select(cgutils.is_neg_int(builder, at), builder.add(at, size), at)
            flat = at if flat is None else builder.add(builder.mul(flat, size), at)
        return builder.gep(builder.extract_value(described, field("data")), [flat])
