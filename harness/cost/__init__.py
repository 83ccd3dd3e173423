"""What agent sessions cost, and what the same work would cost under each policy.

`harness cost` and the cost benchmark share this package.

sources, lines, readers/          logs, as the requests that they record
entries, conversation, quotes     those requests as sizes and times, without their text
pricing, ledger                   what they cost, and where the money went
shaping, workload                 the work that they did
script, view, replay              that work under one policy, in a real session on a mock clock
sheets, billing                   the replay's requests as dollars
sample, estimate, survey          many logs together
"""
