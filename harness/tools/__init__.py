"""The built-in tools. An agent has only the tools that it is given."""

from harness.tools.bash import bash
from harness.tools.control import cancel, peek
from harness.tools.files import edit, view_image, write
from harness.tools.mcp.config_file import mcp_servers
from harness.tools.mcp.tools import mcp
from harness.tools.reading import read
from harness.tools.skills import skills

__all__ = ["bash", "cancel", "edit", "mcp", "mcp_servers", "peek", "read", "skills", "view_image", "write"]
