"""Shows the model an image file."""

from harness.errors import ToolError
from harness.primitives import compute, read_file
from harness.primitives.images import fit
from harness.protocols import Job, Outcome, Recovery


class ViewImageExecutor:
    type = "view_image"
    version = 1
    recovery: Recovery = "repeat"

    async def run(self, job: Job) -> Outcome:
        path = str(job.state["path"])
        try:
            return Outcome("completed", (await compute(fit, await read_file(job, path)),))
        except ValueError as error:
            raise ToolError(f"Cannot view {path}: {error}.") from error
