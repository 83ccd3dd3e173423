"""The built-in tools. An agent has only the tools that it is given."""

from typing import TYPE_CHECKING

from harness.util.lazy import export_lazily

if TYPE_CHECKING:
    from harness.tools.bash import bash
    from harness.tools.control import cancel, peek
    from harness.tools.files import edit, view_image, write
    from harness.tools.mcp.config_file import mcp_servers
    from harness.tools.mcp.tools import mcp
    from harness.tools.reading import read
    from harness.tools.skills import skills

export_lazily(
    __name__,
    {
        "bash": "bash",
        "control": "cancel peek",
        "files": "edit view_image write",
        "mcp.config_file": "mcp_servers",
        "mcp.tools": "mcp",
        "reading": "read",
        "skills": "skills",
    },
)

__all__ = ["bash", "cancel", "edit", "mcp", "mcp_servers", "peek", "read", "skills", "view_image", "write"]
