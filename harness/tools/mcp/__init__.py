"""MCP servers as sources of tools.

The SDK is slow to import, so the modules that use it are imported on connecting.

The attribute `harness.tools.mcp` is the function, not this package, so import submodules with `from`.
"""
