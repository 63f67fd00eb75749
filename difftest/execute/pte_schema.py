"""ExecuTorch's generated flatbuffer readers, without torch.

The readers need only `flatbuffers`, but they import each other through `executorch.exir`, whose `__init__` imports
torch. They are loaded here from their files, with those imports answered locally and `sys.modules` untouched.
"""

import builtins
from importlib.metadata import distribution
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

_PARENT = "executorch.exir._serialize.generated"


class _Readers:
    """Stands in for the generated package and its parent, loading each module on first use."""

    def __init__(self) -> None:
        self.generated = self.executorch_flatbuffer = self
        self._folder = distribution("executorch").locate_file(_PARENT.replace(".", "/")) / "executorch_flatbuffer"
        self._builtins = {**vars(builtins), "__import__": self._import}

    def _import(self, name: str, *arguments: Any) -> Any:
        return getattr(self, name.rpartition(".")[2]) if name.startswith(_PARENT) else __import__(name, *arguments)

    def __getattr__(self, name: str) -> ModuleType:
        spec = spec_from_file_location(name, str(self._folder / f"{name}.py"))
        if name.startswith("_") or spec is None or spec.loader is None:
            raise AttributeError(name)
        module = module_from_spec(spec)
        vars(module)["__builtins__"] = self._builtins
        setattr(self, name, module)
        spec.loader.exec_module(module)
        return module


schema = _Readers()
