set -e
python3 -I "$HARNESS_TASK/../ledger.py" long-scattered solve
