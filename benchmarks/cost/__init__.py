"""What a session costs under each policy: a scripted model, real sessions, and Trio's mock clock.

workload, generate, graphs, export   what is replayed
script, replay                       a workload under one loop, as the requests that it sends
sheets, billing, hindsight           those requests as tokens and dollars
compare, results                     the policies side by side
tables, plots, cli                   the output
"""
