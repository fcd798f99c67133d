"""Single elements, by their flat indices."""
