"""ExecuTorch's generated flatbuffer readers, without torch.

The readers need only `flatbuffers`, but they import each other through `executorch.exir`, whose `__init__` imports
torch. They are loaded here from their files, with those imports answered locally and `sys.modules` untouched.
"""

import builtins
from importlib.metadata import distribution
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType, SimpleNamespace
from typing import Any

_PARENT = "executorch.exir._serialize.generated"


class _Readers:
    """Stands in for the generated package and its parent, loading each module on first use."""

    def __init__(self) -> None:
        self.generated = self.executorch_flatbuffer = self
        self._folder = distribution("executorch").locate_file(_PARENT.replace(".", "/")) / "executorch_flatbuffer"
        self._builtins = {**vars(builtins), "__import__": self._import}

    def _import(self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0) -> Any:
        if not name.startswith(_PARENT):
            return __import__(name, scope, local, names, level)
        if name == f"{_PARENT}.executorch_flatbuffer":
            # A reader imports a class and then, under the same name, its module. It goes on to call the class.
            return SimpleNamespace(**{each: getattr(getattr(self, each), each) for each in names})
        return getattr(self, name.rpartition(".")[2])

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
