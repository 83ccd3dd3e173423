"""Plain data: what is logged, what is sent to a model, and the codec for both."""
