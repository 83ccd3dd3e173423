"""The cost of a session under each policy, using real sessions, a scripted model and Trio's mock clock.

workload, generate, graphs, export   the workloads to replay
script, view, replay                 a workload under one loop, as the requests that it sends
sheets, billing, hindsight           those requests as tokens and dollars
compare, shares, results             the policies side by side
tables, plots, cli                   the output
"""
