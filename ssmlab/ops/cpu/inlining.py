"""How numba compiles a kernel and its helper functions.

numba would optimise each helper and make machine code for it, again at every level of nesting, though only the copy
inside the kernel ever runs. It would also vectorise and partly unroll the kernel's loops, which are written in vectors
already, and then run out of registers. This leaves that work out.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable


class _ForInlining(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "available_externally"  # to LLVM: inline it, and emit no copy


class _ForKernel(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        inliner, builder = self._codegen._module_pass_manager(opt=0)
        inliner.run(self._final_module, builder)
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                for _ in range(2):  # the first round unrolls the constant loops, and the second tidies what that leaves
                    simplifier, builder = self._codegen._function_pass_manager(opt=3)
                    simplifier.run(function, builder)


class _HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _library: None, *rest: Any) -> None:
        super().__init__(typing, target, _ForInlining(target.codegen(), "helper"), *rest)


class KernelCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _library: None, *rest: Any) -> None:
        library = _ForKernel(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)


# Unlike njit, this compiles no further copy for each constant that a helper is given.
inlined = register_jitable(
    forceinline=True,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    pipeline_class=_HelperCompiler,
)
