"""A shorter way through Numba's compiler, which leaves a kernel as IR for its driver to finish.

Numba otherwise optimises and assembles every function anew inside each of its callers, and then
uses only the driver's copy. Skipping that makes a cold start several times quicker.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

from neurodyn._native.lowering import KernelLower, call_emitter


class KernelCompiler(Compiler):
    """Numba's compiler, with our lowering and a library that makes no machine code."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _UnfinishedLibrary(target.codegen(), "kernel"), *rest)

    def define_pipelines(self) -> Any:
        """Return the stock passes, with the lowering replaced."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if each is NativeLowering else each, text) for each, text in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "neurodyn_lowering"
    lowering_class = KernelLower

    def run_pass(self, state: Any) -> bool:
        super().run_pass(state)
        result, calls = state.cr, state.targetctx._defns
        del calls[result.cfunc]
        calls[result.cfunc].append(
            call_emitter(result.fndesc, state.library), result.fndesc.argtypes
        )
        return True


class _UnfinishedLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        # A loop that was unrolled here would multiply every callee that is later inlined into it.
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                builder = binding.create_pass_builder(self._codegen._tm, options)
                builder.getFunctionPassManager().run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0  # Python never calls a kernel's machine code

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)
