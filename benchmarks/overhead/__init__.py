"""What the harness itself costs in time, memory and disk, beside a bare loop and the peers."""
