"""The cost of a session under each policy, using real sessions, a scripted model and Trio's mock clock.

Workloads, their replay and their billing are in `harness.cost`, which `harness cost` uses too.

generate, graphs           the built-in workloads
sheets, hindsight          the pinned prices, and the best use of the cache
compare, shares, results   the policies side by side
tables, plots, cli         the output
"""
