"""The map models, behind one interface."""
