"""The harness's own overhead in time, memory and disk, compared with a bare loop and with peers."""
