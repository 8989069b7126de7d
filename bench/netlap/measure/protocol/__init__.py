"""What the parent and a worker say to each other. docs/protocol.md describes it."""
