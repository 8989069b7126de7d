"""From what the user asks for to cells. Nothing here measures or writes."""
