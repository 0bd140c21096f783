"""Measurements for the docs. Run each as a module from the project's root, with nothing else running."""
