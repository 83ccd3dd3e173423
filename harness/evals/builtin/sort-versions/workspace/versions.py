import sys

for version in sorted(sys.stdin.read().split()):
    print(version)
