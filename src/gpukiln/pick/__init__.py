"""Choose the best wheel for a machine, and write the line that installs that very file."""
