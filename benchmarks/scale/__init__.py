"""Sessions across processes, on PostgreSQL and Temporal: speed, failover and a run under faults."""
