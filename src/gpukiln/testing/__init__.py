"""Install each artifact as a user would, run its member's tests against it, and record what happened."""
