"""The parent: it runs the rounds in order, watches the machine, and alone writes the result file."""
