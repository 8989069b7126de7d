"""From --size, --shape, --input and --batch to what a model is fed."""
