"""The pure core: no Trio, no I/O, no clock. `state` folds the log; `machine` says what to log and do next."""
