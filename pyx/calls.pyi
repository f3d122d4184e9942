from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

class CallCache:
    def __init__(
        self,
        bind: Callable[..., Any],
        apply: Callable[..., Any],
        backend: ContextVar[Any],
        divert: Callable[..., Any] | None = None,
    ) -> None: ...
    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any], Any]: ...
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
