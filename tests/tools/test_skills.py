from harness.tools import skills
from tests.tools.puppet import Rig, batch, call


def add(workspace, body):
    (folder := workspace / ".agents/skills/pdf").mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: pdf\ndescription: Forms.\n---\n{body}\n", newline="\r\n")
    return folder / "SKILL.md"


async def test_the_body_is_sent_only_when_it_is_asked_for(tmp_path):
    add(tmp_path / "real", "Step one.\nStep two.")
    (workspace := tmp_path / "link").symlink_to("real")
    rig = Rig([skills(workspace)], workspace)
    assert await rig.one("SkillUse", name="pdf") == (
        "completed",
        "Paths in this skill start at .agents/skills/pdf/\n\nStep one.\nStep two.",
    )
    assert "pdf: Forms." in repr(rig.model.requests[0]) and "Step" not in repr(rig.model.requests[0])


async def test_a_name_is_never_a_path(tmp_path):
    add(tmp_path, "")
    status, why = await Rig([skills(tmp_path)], tmp_path).one("SkillUse", name="../skills/pdf")
    assert status == "refused" and why.endswith("The skills are: pdf.")


async def test_a_long_skill_says_where_the_rest_is(tmp_path):
    add(tmp_path, "word " * 20_000)
    _, text = await Rig([skills(tmp_path)], tmp_path).one("SkillUse", name="pdf")
    assert "where SKILL.md holds what is left out" in text and "bytes left out" in text


async def test_a_change_on_disk_leaves_the_prefix_alone(tmp_path):
    file = add(tmp_path, "Step one.")
    rig = Rig([skills(tmp_path)], tmp_path)
    await rig.agent.run("Hello.", session="s")
    file.unlink()
    await rig.agent.run(batch(call("SkillUse", name="pdf")), session="s")
    assert rig.model.requests[-1].tools == rig.model.requests[0].tools
    assert rig.model.requests[-1].items[-1].text == "Cannot load the skill pdf: No such file or directory."
