"""Publishing to GitHub: the files as assets of releases, and all that lists them in a folder for Pages."""
