"""Numba's compiler, less the work that kernels do not need. Compiling is most of a first run.

This reaches into Numba, so `jit` uses it only with the versions that it was tested with.
"""

import copy
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba import _dynfunc, types
from numba.core import codegen, compiler, errors, ir, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.extending import models, register_model

from graphshoal.compute.kernels.lowering import Lower, only_borrows
from graphshoal.compute.kernels.primitives import PRIMITIVES

# Kernels have no `with`, closures, `literally` or array expressions, and LLVM does their inlining.
_NEEDLESS = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    typed_passes.NopythonRewrites,
)
_CLEANING = "sroa", "simplify_cfg", "refprune"
_INLINING = "always_inliner", "global_dead_code_eliminate", "sroa", "instruction_combine", "simplify_cfg"
_SHAPING_LOOPS = "loop_rotate", "instruction_combine", "jump_threading", "refprune"


class LeanCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = self.state.targetctx.typing_context = _remembering(self.state.typingctx)
        passes = PassManager("kernel")
        for step, purpose in compiler.DefaultPassBuilder.define_nopython_pipeline(self.state).passes:
            if step not in _NEEDLESS:
                passes.add_pass(_Lowering if step is typed_passes.NativeLowering else step, purpose)
        passes.add_pass_after(_Substitution, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]


class _RememberingFunction(types.Function):  # type: ignore[misc]
    """Numba tries each of an operator's dozens of definitions at every use, and several times over."""

    def get_call_type(self, context: Any, args: Any, keywords: Any) -> Any:
        key = self, *args, *dict(keywords).items()
        if key not in context.signatures:
            context.signatures[key] = super().get_call_type(context, args, keywords)
        return context.signatures[key]


register_model(_RememberingFunction)(models.OpaqueModel)


class _RememberingContext(typing.Context):  # type: ignore[misc]
    def _lookup_global(self, value: Any) -> Any:
        kind = super()._lookup_global(value)
        return _RememberingFunction(kind.templates) if type(kind) is types.Function else kind


@cache
def _remembering(context: Any) -> Any:
    """A view of the context that all users of Numba share, which itself stays as it is."""
    view = copy.copy(context)
    view.__class__, view.signatures, view.refresh = _RememberingContext, {}, context.refresh
    return view


@register_pass(mutates_CFG=False, analysis_only=False)
class _Substitution(FunctionPass):  # type: ignore[misc]
    """Calls go to the primitives, and to the form of another kernel that has no wrapper for Python."""

    _name = "graphshoal_substitution"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for call in list(block.find_exprs("call")):
                with suppress(errors.ConstantInferenceError):
                    called = code.infer_constant(call.func)
                    other = getattr(called, "callee", None) or PRIMITIVES.get((called, len(call.args)))
                    if other and not call.kws and not call.vararg:
                        call.func = block.scope.redefine("$called", call.loc)
                        value = ir.Global(call.func.name, other, call.loc)
                        block.prepend(ir.Assign(value, call.func, call.loc))
                        code._definitions[call.func.name] = [value]
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "graphshoal_lowering"
    lowering_class = Lower

    def run_pass(self, state: Any) -> bool:
        is_callee = state.flags.no_compile = state.flags.no_cpython_wrapper
        if only_borrows(state):
            state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        library = _CalleeLibrary if is_callee else _Library
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        super().run_pass(state)
        if is_callee:  # Numba knows a callee by its Python function. This one is never called.
            handle = _dynfunc.make_function(state.cr.fndesc.lookup_module(), "callee", "", 0, state.cr.env, ())
            state.targetctx.insert_user_function(handle, state.cr.fndesc, [state.library])
            state.cr = state.cr._replace(cfunc=handle)
        return True


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Numba optimises each function in full, and then the linked whole again. Once is enough."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._apply(module, *_CLEANING)
        if module.name == "wrapper":  # it only unpacks Python's arguments
            for function in module.functions:
                if not function.is_declaration and function.name.startswith("_ZN7cpython"):
                    function.add_function_attribute("noinline")
                    function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        self._apply(self._final_module, *_INLINING, *_SHAPING_LOOPS)
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _apply(self, module: Any, *names: str) -> None:
        passes = llvm.create_new_module_pass_manager()
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, self._codegen._pass_builder())


class _CalleeLibrary(_Library):
    """Each caller links a copy, so that is the only one to be optimised and made into machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
