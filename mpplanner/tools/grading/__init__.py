"""The accuracy of a model as it stands, with no search."""
