"""The models that one session may use, by name, and what is known about each."""

from collections.abc import Callable

from harness.errors import ConfigError
from harness.protocols import Describable, Model, ModelInfo
from harness.records.settings import Settings

_UNKNOWN = ModelInfo()


class ModelRegistry:
    def __init__(self, resolve: Callable[[str], Model], settings: Settings) -> None:
        self._resolve, self._settings = resolve, settings
        self._models: dict[str, Model] = {}
        self.described: dict[str, ModelInfo] = {}
        self.private: set[str] = set()
        """The names of the models that were given as objects."""

    def get(self, name: str) -> Model:
        """Raises `ConfigError` for an unknown name."""
        if name not in self._models:
            self._models[name] = self._resolve(name)
        return self._models[name]

    def add(self, model: Model, info: ModelInfo) -> None:
        self._models[model.name], self.described[model.name] = model, info
        self.private.add(model.name)

    def window(self, name: str) -> int:
        return self._settings.context_window or self.described.get(name, _UNKNOWN).window

    async def describe(self, name: str) -> None:
        """This may load the price list, so a new session puts it off until its first request has left."""
        if name not in self.described:
            self.described.setdefault(name, await self._info(self.get(name)))

    async def check(self, model: Model) -> ModelInfo:
        """Describe `model` without choosing it. Raises `ConfigError` if the session cannot use it."""
        return self._usable(model.name, await self._info(model))

    async def prepare(self, name: str) -> None:
        await self.describe(name)
        self._usable(name, self.described[name])

    def _usable(self, name: str, info: ModelInfo) -> ModelInfo:
        if self._settings.max_cost is not None and not info.priced:
            raise ConfigError(f"a cost budget cannot be kept, because the prices of {name} are unknown")
        return info

    async def _info(self, model: Model) -> ModelInfo:
        return await model.describe(self._settings) if isinstance(model, Describable) else _UNKNOWN
