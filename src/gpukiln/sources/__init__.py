"""A package's sources: what it declares, which files it has, and how they are staged for a build."""
