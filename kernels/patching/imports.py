"""Acting when a module has been imported, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from adjoint_kernels.patching.seams import Undo, unseen_by_warnings


def when_imported(name: str, action: Callable[[], object]) -> Undo:
    """Act now if it has been. The result stops the wait."""
    if sys.modules.get(name) is not None:
        action()
        return lambda: None
    finder = _Finder(name, action)
    sys.meta_path.insert(0, finder)
    return lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None


class _Finder:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name, self.action = name, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self.action)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """It gives way to the true loader before the module runs."""

    def __init__(self, spec: ModuleSpec, action: Callable[[], object]) -> None:
        self._spec, self._action = spec, action
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @unseen_by_warnings
    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._action()
