"""The models that one session may use, by name, and what is known of each."""

from collections.abc import Callable

from harness.errors import ConfigError
from harness.protocols import Describable, Model, ModelInfo
from harness.records.settings import Settings

_UNKNOWN = ModelInfo()


class Models:
    def __init__(self, resolve: Callable[[str], Model], settings: Settings) -> None:
        self._resolve = resolve
        self._settings = settings
        self._models: dict[str, Model] = {}
        self._info: dict[str, ModelInfo] = {}
        self.given: set[str] = set()
        """The names of those that came as objects."""

    def add(self, model: Model) -> None:
        self._models[model.name] = model
        self.given.add(model.name)
        self._info.pop(model.name, None)

    def get(self, name: str) -> Model:
        """Raises `ConfigError` for a name that stands for no model."""
        if name not in self._models:
            self._models[name] = self._resolve(name)
        return self._models[name]

    def info(self, name: str) -> ModelInfo:
        return self._info.get(name, _UNKNOWN)

    def window(self, name: str) -> int:
        return self._settings.context_window or self.info(name).window

    async def describe(self, name: str) -> None:
        """This may load the price list, so a new session puts it off until a request has left."""
        if name not in self._info:
            model = self.get(name)
            self._info[name] = (
                await model.describe(self._settings) if isinstance(model, Describable) else _UNKNOWN
            )

    async def prepare(self, name: str) -> None:
        await self.describe(name)
        if self._settings.max_cost is not None and not self.info(name).priced:
            raise ConfigError(f"a cost budget cannot be kept, because the prices of {name} are unknown")
