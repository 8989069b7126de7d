"""The Markdown tables of compare_peers.py."""
