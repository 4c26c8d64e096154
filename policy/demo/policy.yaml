# The smallest policy: the baseline alone.
version: 1
