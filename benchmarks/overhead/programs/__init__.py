"""One agent, written for each library. Each runs in its own process, and the peers in their own Python."""
