"""Which records a session must write, and when.

Each rule is a generator of records. Its caller reads each record into the session before it asks for the
next, so a rule always sees the session as it then stands. `Given` holds whatever the log does not.

    memory    what the rules remember, beyond what requests and results need
    calls     admitting, starting, cancelling and ending calls
    inputs    what follows from an input
    replies   what follows from the end of a request
    turns     when the model is woken, budgets, and what is logged before a turn
    closing   opening, retrying and closing
    room      summaries and repairs
    eviction  masking, and summaries that pay
    cache     lifetimes, refreshes and misses
    timers    retries and heartbeats
"""
