"""The built-in HTTP models: OpenAI Responses, Anthropic Messages and Chat Completions."""
