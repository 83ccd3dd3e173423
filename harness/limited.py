"""A model with a limit on concurrent requests."""

from harness.core.retry import MAX_RETRY_AFTER
from harness.errors import ConfigError
from harness.llm import catalogue
from harness.methods import check_model
from harness.protocols import Describable, Exchange, Failure, Model, ModelInfo, Reply, Request
from harness.records.settings import Settings
from harness.util.gate import Gate


class LimitedModel:
    """A model that has at most `max_concurrent` requests in flight. Others wait, first come first served.

    The limit belongs to this object. Every agent and session that holds it shares the limit, in any thread
    or Trio run of the process. When the provider reports a rate limit, all of them pause.

    Args:
        model: "provider/name", the result of `harness.model`, or any `Model`.
        max_concurrent: The most requests in flight at once.

    Attributes:
        model: The model behind the limit.

    Raises:
        ConfigError: An argument is invalid.
    """

    def __init__(self, model: str | Model, max_concurrent: int) -> None:
        if type(max_concurrent) is not int or max_concurrent < 1:
            raise ConfigError(f"max_concurrent must be a whole number from 1 up, not {max_concurrent!r:.80}")
        self.model: Model = catalogue.model(model) if isinstance(model, str) else check_model(model)
        self.gate = Gate(max_concurrent)

    @property
    def name(self) -> str:
        """The name of the model behind the limit."""
        return self.model.name

    async def describe(self, settings: Settings) -> ModelInfo:
        """Return the window and pricing of the model behind the limit."""
        return await self.model.describe(settings) if isinstance(self.model, Describable) else ModelInfo()

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Wait for a slot, and make one attempt. Cancelling gives up the slot, or the place in the queue."""
        async with self.gate.slot(MAX_RETRY_AFTER) as paused:
            if paused:
                return paused
            self.gate.report(outcome := await self.model.respond(request, exchange))
            return outcome


def unlimited(model: Model) -> Model:
    return model.model if isinstance(model, LimitedModel) else model
