"""The Keras twin of a plain graph. `translate` loads TensorFlow; this module, `idioms` and `names` do not."""


class NoReference(Exception):
    """The twin has no way to write the operator `op`, so the case has no TFLite leg."""

    def __init__(self, op: str, module: str = "") -> None:
        super().__init__(op, module)
        self.op, self.module = op, module

    def __str__(self) -> str:
        return f"the twin has no {self.op}" + (f" (in {self.module})" if self.module else "")
