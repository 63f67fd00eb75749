"""What ExecuTorch's own runtime can load."""

from collections.abc import Iterable


def missing_kernels(cpu_ops: Iterable[str]) -> list[str]:
    """Those of a program's CPU operators, named as in "aten::add.out", for which the runtime has no kernel."""
    if not (names := set(cpu_ops)):
        return []
    import executorch.kernels.quantized  # noqa: F401  Registers the kernels for quantising on the CPU.
    from executorch.runtime import Runtime

    return sorted(names - Runtime.get().operator_registry.operator_names)
