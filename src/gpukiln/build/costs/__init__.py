"""What each source costs to compile: remembering it, planning by it, and saying what would help."""
