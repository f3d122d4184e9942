"""Each library is patched once, for as long as any patch of it is in force."""

from adjoint_kernels.patching.imports import when_imported
from adjoint_kernels.patching.reports import Log
from adjoint_kernels.patching.routes import stand_in
from adjoint_kernels.patching.seams import Undo
from adjoint_kernels.patching.tables import LIBRARIES, routes_of


class LibrarySwitch:
    def __init__(self, name: str) -> None:
        self.name, self.is_on, self.always = name, False, False
        self.patches: dict[Log, bool] = {}
        """The log of each patch in force, and its `always`."""
        self._undos: list[Undo] = []
        self._has_tried, self._refusal = False, ""

    def hold(self, patches: dict[Log, bool]) -> None:
        """Put just these in force."""
        was_on = self.is_on
        self.patches, self.is_on, self.always = patches, bool(patches), any(patches.values())
        if self.is_on and not was_on:
            self._undos.append(when_imported(LIBRARIES[self.name].module, self._install))
        while self._undos and not self.is_on:
            self._undos.pop()()
            self._has_tried, self._refusal = False, ""
        self._tell()

    def count(self, name: str, reason: str | None, seconds: float) -> None:
        for log in self.patches:
            tally = log.calls[name, reason]
            tally[0] += 1
            tally[1] += seconds

    def _install(self) -> None:
        """Every route, or none."""
        if self._has_tried or not self.is_on:
            return
        self._has_tried = True
        try:
            LIBRARIES[self.name].check_version()
            routes = routes_of(self.name)
            originals = [route.seam.original() for route in routes]
            stand_ins = [stand_in(route, original, self) for route, original in zip(routes, originals, strict=True)]
        except (AttributeError, ImportError, LookupError) as error:
            self._refusal = str(error)
            self._tell()
        else:
            for route, original, routed in zip(routes, originals, stand_ins, strict=True):
                self._undos.append(route.seam.replace(original, routed))

    def _tell(self) -> None:
        for log in self.patches if self._refusal else ():
            log.leave_alone(self.name, self._refusal)
