"""Times gdrs beside its peers, in one run: `python -m benches [GROUP ...]`."""
