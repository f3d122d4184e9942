from collections.abc import Callable
from typing import Any

def handler(prepare: Callable[[bytes], tuple[Callable[..., object], Any, Any]]) -> object: ...
