import io
import itertools
import random

import PIL.Image

import harness
from harness.protocols import Image
from harness.tools import view_image
from tests.tools.puppet import Rig, batch, call


def images(request):
    return [part for item in request.items for part in item.content if isinstance(part, Image)]


async def test_each_format_is_fitted_and_stored_before_the_model_sees_it(tmp_path):
    kinds = ["png", "jpeg", "webp", "gif", "bmp", "tiff"]
    for kind in kinds:
        PIL.Image.new("RGB", (4000, 20), "red").save(tmp_path / f"a.{kind}")
    rig = Rig([view_image()], tmp_path)
    result = await rig.agent.run(batch(*(call("ViewImage", path=f"a.{kind}") for kind in kinds)))
    seen = images(rig.model.requests[-1])
    assert len(seen) == 6
    for image in seen:
        stored = PIL.Image.open(io.BytesIO(await rig.store.get_blob(result.session_id, image.sha256)))
        assert (stored.size, stored.get_format_mimetype()) == ((2000, 10), image.media_type)


async def test_a_message_can_hold_an_image(tmp_path):
    PIL.Image.new("RGB", (9000, 1)).save(tmp_path / "a.png")
    rig, image = Rig([]), harness.image(tmp_path / "a.png")
    result = await rig.agent.run(["What is this?", image])
    [item] = rig.model.requests[0].items
    assert (item.text, item.content[1].width, item.content[1].data) == ("What is this?", 2000, None)
    assert await rig.store.get_blob(result.session_id, image.sha256) == image.data


async def test_old_images_go_in_logged_batches_so_the_101st_is_seen(tmp_path):
    rig = Rig([view_image()], tmp_path)
    async with rig.agent.open("s") as session:
        for width in range(1, 102):
            PIL.Image.new("L", (width, 1)).save(tmp_path / "a.png")
            await session.send(batch(call("ViewImage", path="a.png")))
            await session.wait()
            assert images(rig.model.requests[-1])[-1].width == width
    requests = rig.model.requests
    assert max(len(images(request)) for request in requests) == 50
    pairs = itertools.pairwise(requests)
    new_prefixes = sum(later.items[: len(earlier.items)] != earlier.items for earlier, later in pairs)
    assert new_prefixes == len(await rig.records("s", "repair")) == 2


async def test_an_image_is_stored_once_through_50_compactions_and_a_resume(tmp_path):
    PIL.Image.frombytes("L", (1000, 1000), random.Random(1).randbytes(10**6)).save(tmp_path / "a.png")
    rig = Rig([view_image()], tmp_path, harness.FileStore(tmp_path / "store"))
    async with rig.agent.open("s") as session:
        await session.send(batch(call("ViewImage", path="a.png")))
        for _ in range(50):
            await session.wait()
            await session.compact()
            await session.send("Go on.")
    await rig.agent.run(batch(call("ViewImage", path="a.png")), session="s")
    assert len(await rig.records("s", "compaction")) == 50
    size = images(rig.model.requests[-1])[-1].size
    assert 10**6 < size < sum(file.stat().st_size for file in (tmp_path / "store").rglob("*")) < 1.2 * size
