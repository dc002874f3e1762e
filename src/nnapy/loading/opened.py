"""One open model: what its entry points, sessions and threads have in common."""

from nnapy.graph.backing import held
from nnapy.lazy import ProcessLock
from nnapy.loading import FrontEnd
from nnapy.loading.options import ModelOptions
from nnapy.loading.session import Session
from nnapy.loading.shapes import ShapeCache
from nnapy.loading.source import Source
from nnapy.loading.state import State


class OpenModel:
    def __init__(self, source: Source, front_end: FrontEnd, options: ModelOptions) -> None:
        self.source, self.front_end, self.options = source, front_end, options
        self.state, self.state_lock = State(), ProcessLock()
        self.idle_sessions: dict[int, list[Session]] = {}
        self._caches: dict[int, ShapeCache] = {}

    def cache(self, procedure: int) -> ShapeCache:
        """A procedure is converted when it is first asked for."""
        if procedure not in self._caches:
            with held(self.source.content):
                cache = ShapeCache(self.front_end.procedure(procedure), self.options, self.source.content)
            self._caches.setdefault(procedure, cache)
        return self._caches[procedure]

    def new_session(self, procedure: int) -> Session:
        return Session(self.cache(procedure), self.state)
